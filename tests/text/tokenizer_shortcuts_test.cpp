// The tokenizer's quick ways, each against the plain way to the same result.
#include <doctest/doctest.h>

#include <gatefold/text/tokenizer.hpp>
#include <gatefold/text/tokenizer/read_json.hpp>
#include <set>

#include "support/dice.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

std::string jumble(Dice& dice, std::size_t parts) {
  constexpr std::array common{
      " ",      " ",      "  ", "\n", "\r\n", "the",  "Quick",         "'s",     "'ll", "12", "==", "é", "\u0301",
      "\u00A0", "\u180E", "今", "٣",  "▁",    "</s>", "understanding", "\u200D", "🙂",  "🇩"};
  std::string text;
  for (; parts > 0; --parts) {
    if (dice.below(5) == 0) {
      text += static_cast<char>(dice.below(0x80));
    } else {
      text += dice.pick(common);
    }
  }
  return text;
}

void for_each_word(std::span<const detail::PreTokenizerSteps::value_type> steps, detail::TextPart part,
                   detail::TextPartSink word) {
  if (part.text.empty()) return;
  if (steps.empty()) return word(part);
  steps.front()->apply(part, [&](detail::TextPart smaller) { for_each_word(steps.subspan(1), smaller, word); });
}

}  // namespace

TEST_CASE("GPT-2's words are those that the regex engine finds") {
  const auto ends_by = [](const detail::Regex& regex, const std::string& text) {
    std::vector<std::size_t> ends;
    regex.for_each_match(text, [&](std::size_t /*begin*/, std::size_t end) { ends.push_back(end); });
    return ends;
  };
  const auto quick = detail::Regex::pattern(detail::gpt2_pattern);
  const auto plain = detail::Regex::pattern(detail::concat("(?:", detail::gpt2_pattern, ")"));
  Dice dice(1);
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text = jumble(dice, dice.below(trial % 20 == 0 ? 600 : 12));
    if (trial % 40 == 0) std::erase_if(text, [](char byte) { return (byte & 0x80) != 0 || byte == '\''; });
    INFO(text);
    REQUIRE(ends_by(quick, text) == ends_by(plain, text));
  }
}

TEST_CASE("words that a long text repeats get the ids that each would get anew") {
  Dice dice(2);
  for (const auto& entry : std::filesystem::directory_iterator(GATEFOLD_FIXTURES "/tokenizers")) {
    if (!exists(entry.path() / "tokenizer.json")) continue;
    INFO(entry.path().filename().string());
    const auto codec = detail::read_tokenizer(entry.path());
    const auto& pipeline = dynamic_cast<const detail::TokenizerPipeline&>(*codec);
    const std::string text = jumble(dice, 1500);
    std::vector<Token> plain;
    const auto never = [](Token /*id*/, detail::ByteRange /*bytes*/) { return false; };
    const auto words = [&](detail::TextPart part) {
      for_each_word(pipeline.pre_tokenizer, part,
                    [&](detail::TextPart word) { pipeline.model->encode(word.text, plain); });
    };
    const auto parts = [&](detail::TextPart part) {
      pipeline.added_after_normalizing.split({normalize_text(pipeline.normalizer, part.text), part.leads}, plain, words,
                                             never);
    };
    pipeline.added_before_normalizing.split({text, true}, plain, parts, never);
    CHECK(Tokenizer(entry.path()).encode(text, {.add_special_tokens = false}) == plain);
  }
}

TEST_CASE("the queue of merges gives the lowest rank, and then the leftmost, in whatever order they come") {
  Dice dice(3);
  for (const std::size_t ranks : {2U, 50U, 0xFFFFFFFFU}) {
    detail::MergeQueue queue;
    std::multiset<std::pair<std::uint32_t, std::uint32_t>> plain;
    for (int step = 0; step < 2000 || !plain.empty(); ++step) {
      if (plain.empty() || (step < 2000 && dice.below(3) != 0)) {
        const auto rank = static_cast<std::uint32_t>(dice.below(ranks));
        const auto at = static_cast<std::uint32_t>(dice.below(100));
        queue.push({at, rank});
        plain.emplace(rank, at);
      } else {
        const auto [at, rank] = queue.pop().value_or(detail::MergeQueue::Pair{100, 0});
        REQUIRE((std::pair(rank, at) == *plain.begin()));
        plain.erase(plain.begin());
      }
    }
    CHECK(!queue.pop());
  }
}

TEST_CASE("remembered words are told apart by any one byte, by their length and by their stage") {
  std::vector<Token> ids;
  detail::WordCache known(1 << 20, ids);
  Token next = 0;
  int calls = 0;
  const auto id_of = [&](const std::string& word, std::size_t stage) {
    const std::string followed = word + std::string(static_cast<std::size_t>(calls++ % 20), 'x');
    known.append(std::array{known.prepare(followed, word.size(), stage)},
                 [&](auto /*text*/) { ids.push_back(next++); });
    return ids.back();
  };
  std::set<Token> seen;
  for (std::size_t size = 1; size <= detail::WordCache::longest; ++size) {
    for (std::size_t at = 0; at <= size; ++at) {
      std::string word(size, '\0');
      if (at < size) word[at] = '\x80';
      for (const std::size_t stage : {0U, 255U}) {
        const Token id = id_of(word, stage);
        CHECK(seen.insert(id).second);
        CHECK(id_of(word, stage) == id);
      }
    }
  }
}

TEST_CASE("the word cache starts afresh when long words have filled it") {
  std::vector<Token> ids;
  gatefold::detail::WordCache cache(1U << 20U, ids);
  const auto is_known = [&](Token number) {
    const std::string word = std::to_string(number) + std::string(200, 'x');
    bool known = true;
    ids.clear();
    cache.append(std::array{cache.prepare(word, word.size(), 0)}, [&](auto /*text*/) {
      known = false;
      ids = {number, number + 1};
    });
    REQUIRE(ids == std::vector<Token>{number, number + 1});
    return known;
  };
  CHECK((!is_known(0) && is_known(0)));
  for (Token number = 1; number < 12'000; ++number) is_known(number);
  CHECK((is_known(11'999) && !is_known(0) && is_known(0)));
}
