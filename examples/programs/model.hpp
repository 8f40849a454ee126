// The model that the programs were built for.
#pragma once

#include <filesystem>
#include <gatefold/io.hpp>

/// Loads a checkpoint into its type.
gatefold::AnyModel load_model(const std::filesystem::path& folder, const gatefold::LoadOptions& options);

/// The folder that `GATEFOLD_MODEL` named at build time; empty if none.
const char* default_folder();
