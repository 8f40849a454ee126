#include "models.hpp"

gatefold::AnyModel gatefold::test::load_tiny(const std::filesystem::path& folder, const LoadOptions& options) {
  return load_any<TinyLlama, TinyTiedLlama, TinyMixtral, TinyGranite>(folder, options);
}
