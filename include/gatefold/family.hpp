// For adding a model family of your own. Needs nlohmann-json and xxHash.
#pragma once

#include "core/begin_headers.inc"
//
#include "io.hpp"
#include "models/common/decoder_family.hpp"
#include "models/common/mixers.hpp"
#include "models/common/sigmoid_experts.hpp"
//
#include "core/end_headers.inc"
