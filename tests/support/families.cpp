#include "families.hpp"

#include <map>

#include "family_types.hpp"

gatefold::AnyModel gatefold::test::load_family(const std::filesystem::path& path, const LoadOptions& options,
                                               const std::filesystem::path& like) {
  using Loaders = std::map<std::string, AnyModel (*)(const std::filesystem::path&, const LoadOptions&)>;
  static const Loaders by_type = []<class... Types>(std::type_identity<std::tuple<Types...>>) {
    const char* const* name = family_names;
    return Loaders{{model_type(family(*name++)), load_any<Types>}...};
  }(std::type_identity<FamilyTypes>());
  const auto found = by_type.find(model_type(like.empty() ? path : like));
  if (found == by_type.end()) fail<MismatchError>("no tiny checkpoint has the type of ", path.string());
  return found->second(path, options);
}
