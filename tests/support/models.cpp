#include "models.hpp"

#include "generated_type.hpp"

static_assert(std::same_as<Generated, gatefold::test::TinyGranite>);

gatefold::AnyModel gatefold::test::load_tiny(const std::filesystem::path& folder, const LoadOptions& options) {
  return load_any<TinyLlama, TinyTiedLlama, TinyMixtral, TinyGranite>(folder, options);
}
