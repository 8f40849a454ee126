// The one file of the programs that knows the model's type.
#include <gatefold/io.hpp>

#ifdef GATEFOLD_MODEL_HEADER
#include GATEFOLD_MODEL_HEADER
#endif

#include "model.hpp"
#include "model_folder.hpp"

gatefold::AnyModel load_model(const std::filesystem::path& folder, const gatefold::LoadOptions& options) {
#ifdef GATEFOLD_MODEL_HEADER
  return gatefold::load_any<Model>(folder, options);
#else
  return gatefold::open(folder, options);
#endif
}

const char* default_folder() { return model_folder; }
