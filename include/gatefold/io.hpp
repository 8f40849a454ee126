// Loading and saving: Hugging Face folders, safetensors, GGUF and packed files, and the types of the model families.
// Needs nlohmann-json and xxHash.
#pragma once

#include "core/begin_headers.inc"
//
#include "checkpoint/files.hpp"
#include "checkpoint/load_weights.hpp"
#include "checkpoint/packed/save_packed.hpp"
#include "checkpoint/save_session.hpp"
#include "checkpoint/save_weights.hpp"
#include "gatefold.hpp"
#include "io/tensors.hpp"
#include "io/text_file.hpp"
#include "models/families.hpp"
#include "models/load.hpp"
#include "models/load_lora.hpp"
#include "models/save.hpp"
//
#include "core/end_headers.inc"
