// Loading and saving: Hugging Face folders, safetensors, GGUF and packed files, and the types of the model families.
// Needs nlohmann-json and xxHash.
#pragma once

#include "core/begin_headers.inc"
//
#include "gatefold.hpp"
#include "io/tensors.hpp"
#include "io/text_file.hpp"
#include "models/any_model.hpp"
#include "models/checkpoint_files.hpp"
#include "models/families.hpp"
#include "models/load.hpp"
#include "models/load_weights.hpp"
#include "models/save.hpp"
#include "models/save_packed.hpp"
#include "models/save_session.hpp"
#include "models/save_weights.hpp"
//
#include "core/end_headers.inc"
