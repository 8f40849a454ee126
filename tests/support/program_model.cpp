// Builds the example programs for the tiny checkpoints.
#include "../../examples/programs/model.hpp"
#include "models.hpp"

gatefold::AnyModel load_model(const std::filesystem::path& folder, const gatefold::LoadOptions& options) {
  return gatefold::test::load_tiny(folder, options);
}

const char* default_folder() { return ""; }
