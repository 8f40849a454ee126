// All that the file of a decoder family builds on.
#pragma once

#include "decoder_config.hpp"
#include "decoder_gguf.hpp"
#include "decoder_layers.hpp"
#include "decoder_writing.hpp"
#include "layer_types.hpp"
