// How a model writes a call of a tool.
#pragma once

#include <string_view>

namespace gatefold {

/// A reply has its calls as: `open`, `before`, a `call`, any number of `between` and `call`, and `close`. Blanks in
/// these texts count when a call is enforced, and may differ when one is read. The texts must outlive it.
struct ToolSyntax {
  std::string_view found_by{};  ///< a text by which a chat template is known to use this syntax
  std::string_view open{};      ///< what ends the content; if it is empty, a reply that calls has no content
  std::string_view before{};    ///< what comes between that and the first call

  /// One call, in which `$name` stands for the tool, `$json` for the arguments as a JSON object, `$arguments` for any
  /// number of `argument`, and `$call` for a JSON object with the keys "name" and `arguments_key`.
  std::string_view call{};

  std::string_view between{};  ///< two calls; if it is empty, only one is enforced
  std::string_view close{};    ///< after the last

  /// One argument, with `$key`, and then `$value`, or `$text` for a value that has no quotes if it is a string.
  std::string_view argument{};

  std::string_view separator{};                  ///< between two of those
  std::string_view arguments_key = "arguments";  ///< see `call`
  std::string_view quote{};  ///< if set, it stands around each string, which has no escapes, and keys have no quotes
  bool python = false;       ///< whether the model writes True, False and None
  std::string_view other_open{};  ///< what some models write in the place of `open`
  std::string_view id_mark{};     ///< if this follows the name, the call's id follows it
  std::string_view end_token{};   ///< ends a reply, besides the model's own end tokens
};

}  // namespace gatefold
