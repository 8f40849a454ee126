// What all the requests to one model have in common.
#pragma once

#include <algorithm>
#include <cstddef>

#include "../../runtime/runner.hpp"
#include "../chat_template.hpp"
#include "../generate_options.hpp"

namespace gatefold::detail {

/// What it points to must outlive the jobs.
struct JobSetup {
  const ModelInfo* info;
  const Tokenizer* tokenizer;  ///< null for answers without text
  const ChatFormat* format;    ///< null if there are no conversations
  std::size_t context = 0;
  std::size_t vocabulary = 0;  ///< of a prompt
  bool reads_source = false;   ///< whether a prompt goes to an encoder

  /// The same with the sizes of sessions like this one. Throws `InputError` unless it generates text.
  [[nodiscard]] JobSetup for_session(const Runner& session) const {
    const ModelRef& model = session.model();
    check_generates(model);
    if (session.plan().needs.whole_sequences)
      fail<InputError>("the model has bidirectional attention, so its session keeps no tokens to continue");
    if (session.plan().source_width != 0 && model.source.vocabulary == 0)
      fail<InputError>("the model reads a source that is not tokens; use set_source and generate");
    const bool source = model.source.vocabulary != 0;
    return {info,
            tokenizer,
            format,
            std::min(session.plan().context, session.plan().needs.limits.positions),
            source ? model.source.vocabulary : model.input.vocabulary,
            source};
  }
};

}  // namespace gatefold::detail
