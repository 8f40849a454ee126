// How an answer begins and ends when the caller says nothing, and what generation_config.json does to it.
#include <doctest/doctest.h>

#include <gatefold/text.hpp>
#include <set>

#include "support/chat.hpp"
#include "support/models.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

using Tokens = std::vector<Token>;

struct TinyText {
  AnyModel model = load_tiny(checkpoint("mixtral"));
  Tokenizer tokenizer{tokenizer_file("byte_level")};
  ChatTemplate format = template_of("{% for m in messages %}{{ m.content }}{% endfor %}");

  TinyText() { model.info.end_tokens = {}; }

  /// A filter that makes the model write the text and then the token 2.
  [[nodiscard]] LogitFilter dictate(const std::string& text) const {
    return [script = tokenizer.encode(text, {.add_special_tokens = false})](std::span<float> logits,
                                                                            std::span<const Token> made) {
      logits[made.size() < script.size() ? static_cast<std::size_t>(script[made.size()]) : 2] = 1000;
    };
  }

  [[nodiscard]] Reply reply(const GenerateOptions& options) const {
    Session session{model, {.context = 24, .threads = 1}};
    return Chat(session, tokenizer, format).say("Hi", options);
  }
};

}  // namespace

TEST_CASE_FIXTURE(TinyText, "an answer runs to the end of the context, and is returned") {
  Session session{model, {.context = 300, .threads = 1}};
  const Generation whole = generate(session, {1, 2});
  CHECK((whole.finish == Finish::context_full && name_of(whole.finish) == "context_full"));
  CHECK(std::ranges::equal(whole.tokens, session.tokens().last(298)));

  Batch batch{model, {.session = {.context = 10, .threads = 1}}};
  const auto many = generate_many(batch, std::vector{Tokens{1, 2}, Tokens(10, 1)}, {.max_tokens = 100'000'000});
  CHECK(std::ranges::equal(many[0].tokens, std::span(whole.tokens).first(8)));
  CHECK((many[0].finish == Finish::context_full && many[1].finish == Finish::context_full && many[1].tokens.empty()));
  CHECK(generate_many(batch, std::vector(1, Tokens{1, 2}), {.max_tokens = 8})[0].finish == Finish::max_tokens);

  Session tight{model, {.context = 12, .threads = 1}};
  Chat chat{tight, tokenizer, format};
  const Reply cut = chat.say("Hi", {.end_tokens = Tokens(), .filter = dictate("one two three four five six seven")});
  CHECK((cut.finish == Finish::context_full && cut.text.starts_with("one t") &&
         chat.messages.back().content == cut.text));
}

TEST_CASE_FIXTURE(TinyText, "in an endless session an answer ends at the trained length, unless more is asked for") {
  const EditedCheckpoint folder("mixtral", R"({"sliding_window": 8, "max_position_embeddings": 30})");
  model = load_tiny(folder.path());
  Session session{model, {.threads = 1}};
  REQUIRE(session.context() == endless);
  CHECK(generate(session, {1}, {.end_tokens = Tokens()}).tokens.size() == 30);
  CHECK(generate(session, {1}, {.max_tokens = 40, .end_tokens = Tokens()}).tokens.size() == 40);
}

TEST_CASE_FIXTURE(TinyText, "without a seed each answer is drawn anew") {
  const GenerateOptions options{.max_tokens = 12,
                                .sampling = {.temperature = 50}};  // 331¹² answers are about as likely
  Batch batch{model, {.session = {.threads = 1}}};
  std::set<Tokens> answers;
  for (const Generation& answer : generate_many(batch, std::vector(2, Tokens{1}), options))
    answers.insert(answer.tokens);
  for (int round = 0; round < 2; ++round) {
    Session session = batch.session();
    answers.insert(generate(session, {1}, options).tokens);
  }
  CHECK(answers.size() == 4);
}

TEST_CASE_FIXTURE(TinyText, "a chat samples as the checkpoint says, in each field that the caller leaves unset") {
  const Tokens greedy = reply({}).tokens;
  const Tokens sampled =
      reply({.sampling = {.temperature = 3, .top_k = 9, .repetition_penalty = 1.5, .seed = 1}}).tokens;
  const Tokens cooler = reply({.sampling = {.temperature = 1, .top_k = 9, .seed = 1}}).tokens;
  REQUIRE(std::set{greedy, sampled, cooler}.size() == 3);
  CHECK(reply({.sampling = {.top_k = 9, .seed = 1}}).tokens == cooler);
  model.info.generation_config = R"({"do_sample": true, "temperature": 3, "top_k": 9, "repetition_penalty": 1.5})";
  CHECK(reply({.sampling = {.seed = 1}}).tokens == sampled);
  CHECK(reply({.sampling = {.temperature = 1, .repetition_penalty = 1, .seed = 1}}).tokens == cooler);
  CHECK(reply({.sampling = {.temperature = 0, .repetition_penalty = 1}}).tokens == greedy);
}

// The keys of transformers 5.27's GenerationConfig, but for those that only serve a second, drafting model.
TEST_CASE_FIXTURE(TinyText, "each key of generation_config.json is honoured, is refused by name, or changes no token") {
  const auto with = [&](const std::string& keys, GenerateOptions options = {}) {
    model.info.generation_config = "{" + keys + "}";
    options.sampling.seed = 1;
    return reply(options).tokens;
  };
  const std::string sampling = R"("do_sample": true, "temperature": 3)";
  const Tokens plain = with(sampling);
  for (const char* key : {R"("do_sample": false)", R"("temperature": 0.1)", R"("top_k": 2)", R"("top_p": 0.1)",
                          R"("min_p": 0.95)", R"("repetition_penalty": 0.1)", R"("max_new_tokens": 3)"}) {
    INFO(std::string(key));
    CHECK(with(sampling + ", " + key) != plain);
  }
  CHECK(with(R"("max_new_tokens": 3)").size() == 3);
  for (const char* stops : {R"("stop_strings": "b")", R"("stop_strings": ["x", "b"])"})
    CHECK(tokenizer.decode(with(stops, {.filter = dictate("a.b.c")})) == "a.b");
  CHECK(with(R"("max_new_tokens": 3)", {.max_tokens = 5}).size() == 5);

  const auto refused = detail::Json::parse(R"({
    "num_beams": 2, "num_beam_groups": 2, "min_length": 5, "min_new_tokens": 2, "max_time": 1.5,
    "top_h": 0.4, "typical_p": 0.5, "epsilon_cutoff": 0.001, "eta_cutoff": 0.001, "encoder_repetition_penalty": 2,
    "no_repeat_ngram_size": 2, "encoder_no_repeat_ngram_size": 2, "bad_words_ids": [[1]], "forced_bos_token_id": 1,
    "forced_eos_token_id": 2, "exponential_decay_length_penalty": [2, 1.5], "suppress_tokens": [1],
    "begin_suppress_tokens": [1], "sequence_bias": [[[1], 2.0]], "token_healing": true, "guidance_scale": 2,
    "watermarking_config": {"bias": 2}, "penalty_alpha": 0.5, "dola_layers": "high", "constraints": [1],
    "force_words_ids": [[1]], "cache_implementation": "quantized", "mirostat": 2, "xtc_probability": 0.5,
    "sampler_sequence": "top_k;temperature"})");
  for (const auto& [key, value] : refused.get_ref<const detail::Json::object_t&>()) {
    const std::string keys = detail::concat(sampling, ", \"", key, "\": ", value.dump());
    CHECK(throws<UnsupportedError>([&] { return with(keys); }, key));
    CHECK(with(keys, {.sampling = {.temperature = 3}}) == plain);  // the caller has chosen how to draw
  }

  // The context takes the place of max_length. The next three serve beams alone, and the rest speed or the outputs.
  CHECK(with(sampling + R"(, "max_length": 8, "early_stopping": true, "length_penalty": 2, "diversity_penalty": 1,
    "use_cache": false, "cache_implementation": "static", "max_cache_len": 9, "use_mtp": true, "low_memory": true,
    "prompt_lookup_num_tokens": 3, "prefill_chunk_size": 2, "disable_compile": true, "renormalize_logits": true,
    "remove_invalid_values": true, "num_return_sequences": 2, "output_scores": true, "pad_token_id": 0)") == plain);
}

TEST_CASE_FIXTURE(TinyText, "a stop string may be a special token, or hold one") {
  const auto text_before = [&](const std::string& stop) {
    const GenerateOptions options{
        .end_tokens = Tokens{2}, .stop_strings = {stop}, .filter = dictate("a\n<s>b<|end|>c")};
    Batch batch{model, {.session = {.threads = 1}}};
    Session session = batch.session();
    const Generation answer = generate(session, tokenizer, "Hi", options);
    CHECK(generate_many(batch, tokenizer, std::vector<std::string>{"Hi"}, options)[0].text == answer.text);
    return answer.text + " " + std::string(name_of(answer.finish));
  };
  CHECK(text_before("<s>") == "a\n stop_string");
  CHECK(text_before("\n<s>b") == "a stop_string");
  CHECK(text_before("s>").ends_with("c end_token"));  // nobody sees that part of a special token
  CHECK(text_before("\nb") == "a stop_string");
  CHECK(text_before("\n<s>x").starts_with("a\nb"));
  CHECK(text_before("\n<s>x").ends_with("c end_token"));
}

TEST_CASE_FIXTURE(TinyText, "each prompt of many has its own progress callback and stop token") {
  Batch batch{model, {.session = {.chunk = 4, .threads = 1}}};
  const std::vector prompts{Tokens(6, 1), Tokens(3, 2), Tokens{3}};
  using Reports = std::vector<std::pair<std::size_t, std::size_t>>;
  Reports answers;
  std::vector<Reports> own(3);
  const auto into = [](Reports& list) {
    return [&list](std::size_t done, std::size_t all) { list.emplace_back(done, all); };
  };
  const auto report = [&](std::size_t index, GenerateOptions& options) {
    if (index < 2) options.progress = into(own[index]);
  };
  generate_many(batch, prompts, {.max_tokens = 2, .progress = into(answers)}, {.adjust = report});
  CHECK(answers == Reports{{1, 3}, {2, 3}, {3, 3}});
  CHECK(own == std::vector{Reports{{2, 6}, {4, 6}, {6, 6}}, Reports{{1, 3}, {3, 3}}, Reports{}});

  for (const std::size_t cancelled : {0U, 1U}) {
    std::stop_source source;
    const GenerateManyOptions many{.on_answer = [&](std::size_t, const Generation&) { source.request_stop(); },
                                   .adjust =
                                       [&](std::size_t index, GenerateOptions& options) {
                                         options.max_tokens = 1 + 3 * index;
                                         if (index == cancelled) options.stop = source.get_token();
                                       }};
    const std::string message = message_of<Cancelled>([&] { generate_many(batch, prompts, {}, many); });
    CHECK(message == (cancelled == 1 ? "generation was cancelled" : "nothing was thrown"));
  }
}

TEST_CASE_FIXTURE(TinyText, "many conversations get the replies of a chat, with the reasoning apart") {
  model.info.generation_config = R"({"do_sample": true, "temperature": 2})";
  format = template_of("{{ messages[0].content }}{% if messages[0].content == 'Think' %}<think>{% endif %}");
  const std::vector<std::vector<Message>> conversations{{{"user", "Think"}}, {{"user", "Speak"}}};
  const GenerateOptions options{.max_tokens = 9, .sampling = {.seed = 3}};
  Batch batch{model, {.session = {.threads = 1}}};
  const std::vector<Reply> replies = reply_many(batch, tokenizer, format, conversations, {}, options);
  for (std::size_t index = 0; index < 2; ++index) {
    Session session = batch.session();
    const Reply alone = Chat(session, tokenizer, format).say(conversations[index][0].content, options);
    CHECK(replies[index].tokens == alone.tokens);
    CHECK((replies[index].text == alone.text && replies[index].reasoning == alone.reasoning));
    CHECK(replies[index].prompt_tokens == alone.prompt_tokens);
  }
  CHECK((replies[0].text.empty() && !replies[0].reasoning.empty() && replies[1].reasoning.empty()));
}

TEST_CASE_FIXTURE(TinyText, "a template that has no place for the tools or for a role is refused") {
  const TemplateOptions tools{.tools = R"([{"name": "time"}])"};
  CHECK_REFUSED(UnsupportedError, "no place for tools", rendered(format, tools));
  CHECK(rendered(format, {.tools = "[]"}) == "Hi");
  CHECK(rendered(template_of("{{ tools[0].name }}"), tools) == "time");

  const EditedCheckpoint folder("mixtral");
  folder.write("chat_template.jinja", "{% for m in messages if m.role != 'tool' %}{{ m.content }}{% endfor %}");
  const ChatTemplate narrow(folder.path());
  CHECK(narrow.render(std::vector<Message>{{"system", "1"}, {"user", "2"}, {"tool", ""}}) == "12");
  CHECK_REFUSED(UnsupportedError, "the role tool", narrow.render(std::vector<Message>{{"user", "2"}, {"tool", "2"}}));
}
