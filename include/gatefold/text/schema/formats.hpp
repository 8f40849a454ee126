// The values of the keyword `format`, as patterns. Each allows the usual spellings, and no text that is not valid.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "../../core/error.hpp"

namespace gatefold::detail::schema {

[[gnu::cold]] inline std::string ipv6_pattern() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int least, int most) {
    return most == 0 ? ""
                     : concat("(", group, "(:", group, "){", least == 0 ? 0 : least - 1, ",", most - 1, "})",
                              least == 0 ? "?" : "");
  };
  std::string all = groups(8, 8);
  for (int before = 0; before < 8; ++before) all += concat("|", groups(before, before), "::", groups(0, 7 - before));
  return all;
}

/// A pattern for the whole text. It is empty for a format that allows any, and missing for one that we do not know.
[[gnu::cold]] inline std::optional<std::string> format_pattern(std::string_view name) {
  std::string date =
      R"((?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
      R"(|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29))";
  std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  std::string ipv4 = concat(octet, R"((\.)", octet, "){3}");
  const std::string label_end = "([A-Za-z0-9-]{0,30}[A-Za-z0-9])?";
  const std::string labels = concat("([A-Za-z0-9]", label_end, R"(\.){1,3})");
  const std::string plain = R"(([\w.~!$&'()*+,;=:@/-]|%[0-9A-Fa-f]{2}))";
  const std::string query = concat(R"((\?()", plain, R"(|\?)*)?(#)", plain, "*)?");
  std::string uri =
      concat(R"([a-z][a-z0-9+.-]*://[A-Za-z0-9]+([.-][A-Za-z0-9]+)*(:[1-9]\d{0,4})?(/)", plain, "*)?", query);

  if (name == "date") return date;
  if (name == "time") return time;
  if (name == "date-time") return concat(date, "T", time);
  if (name == "duration") {
    return R"(P(\d{1,4}W|(?!$)(\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D)?)"
           R"((T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S))?))";
  }
  if (name == "email" || name == "idn-email")
    return concat(R"([\w+-](\.?[\w+-]){0,31}@(?!.*--))", labels, "[A-Za-z]{2,12}");
  if (name == "hostname" || name == "idn-hostname") return concat("(?!.*--)(", labels, ")?[A-Za-z]", label_end);
  if (name == "ipv4") return ipv4;
  if (name == "ipv6") return ipv6_pattern();
  if (name == "ipvanyaddress") return concat(ipv4, "|", ipv6_pattern());
  if (name == "uri" || name == "iri" || name == "url") return uri;
  if (name == "uri-reference" || name == "iri-reference") return concat(uri, R"(|(?!//|[^/?#]*:))", plain, "*", query);
  if (name == "json-pointer") return "(/([^~/]|~[01])*)*";
  if (name == "byte" || name == "base64") return "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?";
  if (name == "uuid") return "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
  if (name.size() == 5 && name.starts_with("uuid") && name[4] >= '1' && name[4] <= '8')
    return concat("[0-9a-f]{8}-[0-9a-f]{4}-", name.substr(4), "[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}");
  for (const std::string_view any :
       {"password", "binary", "path", "file-path", "directory-path", "int32", "int64", "float", "double"}) {
    if (name == any) return "";
  }
  return std::nullopt;
}

}  // namespace gatefold::detail::schema
