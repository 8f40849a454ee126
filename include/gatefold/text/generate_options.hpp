// The options and the result of generation.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "../module/model_ref.hpp"
#include "../runtime/session_options.hpp"
#include "drafter.hpp"
#include "log_probabilities.hpp"
#include "sampling.hpp"

namespace gatefold {

/// A logits processor: it may edit the logits before each token is sampled, and is given the tokens generated so far.
/// Set a logit to minus infinity to forbid that token.
using LogitFilter = std::function<void(std::span<float> logits, std::span<const Token> generated)>;

/// Makes a reply call a tool, with arguments that fit the tool's schema. By default the model decides.
struct ToolChoice {
  bool required = false;  ///< it calls one or more of the tools
  std::string name{};     ///< if set, it calls this tool, once
};

/// Options of `generate`, of `Chat` and of a `Request`.
struct GenerateOptions {
  /// The maximum number of new tokens, counting an end token. The default is the checkpoint's `max_new_tokens`. Without
  /// that there is no limit, except in an endless session, where it is the length that the model was trained on.
  std::size_t max_tokens = endless;

  Sampling sampling{};                             ///< greedy by default; a `Chat` defaults to the checkpoint's
  std::optional<std::vector<Token>> end_tokens{};  ///< tokens that end generation; by default the model's
  std::vector<std::string> stop_strings{};         ///< strings that end the text; by default the checkpoint's
  LogitFilter filter{};                            ///< your own, or one such as `json_schema_filter`

  /// If set to n, the result has the log-probabilities of each generated token and of the n likeliest at that step.
  std::optional<std::size_t> log_probabilities{};

  Progress progress{};     ///< reports how many of the prompt's tokens are done
  std::stop_token stop{};  ///< makes the call throw `Cancelled`

  /// Guesses tokens, so that one pass can check several: `lookup_drafter`, a `model_drafter`, your own, or null for
  /// none. The answer is the same with any. `generate_many` and `reply_many` do not draft, and an `Engine` does only
  /// while one request runs.
  Drafter drafter = lookup_drafter;

  /// The most tokens in each draft, up to 31, all of which are checked. By default each draft's length is chosen from
  /// the measured costs and acceptance.
  std::optional<std::size_t> draft_length{};

  ToolChoice tool_choice{};  ///< for a conversation with tools
};

/// Why generation ended.
enum class Finish : std::uint8_t {
  end_token,     ///< the model generated an end token
  max_tokens,    ///< the answer reached `max_tokens`
  callback,      ///< your callback returned false
  stop_string,   ///< the text reached a stop string
  context_full,  ///< the session has no room for another token
};

/// The enumerator's name, such as "end_token".
constexpr std::string_view name_of(Finish finish) {
  constexpr std::array names{"end_token", "max_tokens", "callback", "stop_string", "context_full"};
  return names.at(static_cast<std::size_t>(finish));
}

/// The result of `generate`.
struct Generation {
  std::vector<Token> tokens;                     ///< the new tokens, including any end token
  std::string text;                              ///< their text without an end token, if a tokenizer was given
  Finish finish = Finish::max_tokens;            ///< why generation ended
  std::vector<TokenScores> log_probabilities{};  ///< one for each token, if the option of that name was set
  std::size_t drafted_tokens = 0;                ///< how many drafted tokens were checked, which depends on timing
  std::size_t accepted_tokens = 0;               ///< how many of those were right
};

namespace detail {

inline void check_generates(const ModelRef& model) {
  if (!model.gives_logits)
    fail<InputError>(
        "the model is an encoder, or a type of your own that derives from no Decoder, and generates no text");
}

}  // namespace detail
}  // namespace gatefold
