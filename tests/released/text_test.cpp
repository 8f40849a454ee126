// Release 0.1 of <gatefold/text.hpp>.
#include <gatefold/text.hpp>

#include "common.hpp"

using namespace released;

namespace {

struct WithText : Workplace {
  Granite model = granite();
  gf::Tokenizer tokenizer{fixture("tokenizers/byte_level")};
  gf::Session<Granite> session{model};
};

using Bert = gf::Bert<gf::EncoderShape{
    .vocabulary = 1000, .width = 8, .layers = 1, .heads = {.query = 2, .kv = 2, .width = 4}, .hidden = 8}>;

}  // namespace

TEST_CASE_FIXTURE(WithText, "0.1: the tokenizer") {
  const Tokens ids = tokenizer.encode("a 今", gf::EncodeOptions{.add_special_tokens = false});
  const gf::DecodeOptions all{.skip_special_tokens = false};
  CHECK(tokenizer.decode(ids, all) == "a 今");
  const gf::EncodedText cut = tokenizer.encode_at_most("a 今", 1, {.add_special_tokens = false});
  CHECK((cut.truncated && cut.tokens[0] == tokenizer.find("a") && tokenizer.size() > 256));
  gf::TextStream stream(tokenizer, cut.tokens, all);
  std::string rest;
  for (const gf::Token id : std::span(ids).subspan(1)) rest += stream.push(id);
  CHECK(rest + stream.finish() == " 今");
}

TEST_CASE_FIXTURE(WithText, "0.1: generation") {
  const gf::Sampling sampling{
      .temperature = 1, .top_k = 5, .top_p = 0.9, .min_p = 0.1, .repetition_penalty = 1.1, .seed = 1};
  CHECK(gf::Sampler(sampling).sample(std::array{0.0F, 50.0F}, Tokens{0}, 0) == 1);
  const gf::Defaulted<double> temperature = gf::recommended_sampling(model.info).temperature;
  CHECK((temperature == 0 && temperature.is_set() && !gf::Sampling().temperature.is_set()));

  const gf::Token letter = tokenizer.encode("a").back();
  const gf::LogitFilter only_a = [&](std::span<float> logits, std::span<const gf::Token> /*generated*/) {
    logits[static_cast<std::size_t>(letter)] = 1000;
  };
  gf::GenerateOptions options{.max_tokens = 3,
                              .sampling = sampling,
                              .end_tokens = Tokens(),
                              .stop_strings = {"aa"},
                              .filter = only_a,
                              .log_probabilities = 2,
                              .progress = progress,
                              .stop = stop};
  const gf::Generation answer = gf::generate(session, tokenizer, "Hi", options, [](std::string_view) { return true; });
  CHECK((answer.finish == gf::Finish::stop_string && answer.text.empty() && answer.tokens == Tokens(2, letter)));
  const gf::TokenScores& scores = answer.log_probabilities.at(0);
  const gf::ScoredToken chosen = scores.chosen;
  CHECK((chosen.token == letter && chosen.log_probability <= scores.likeliest.at(0).log_probability));
  options.stop_strings.clear();
  CHECK(gf::generate(session, {1}, options, [](gf::Token) { return false; }).finish == gf::Finish::callback);

  gf::Batch batch{model};
  std::size_t answered = 0;
  const gf::GenerateManyOptions many{
      .at_once = 2,
      .on_answer = [&](std::size_t, const gf::Generation&) { ++answered; },
      .adjust = [&](std::size_t index, gf::GenerateOptions& own) { own.end_tokens = Tokens(index, letter); }};
  const auto answers = gf::generate_many(batch, tokenizer, std::vector<std::string>{"x", "y"}, options, many);
  CHECK((answers[0].text == "aaa" && answers[0].finish == gf::Finish::max_tokens));
  CHECK((answers[1].finish == gf::Finish::end_token && gf::name_of(answers[1].finish) == "end_token" && answered == 2));
  CHECK(gf::generate_many(batch, std::vector<Tokens>{{1}}, {.max_tokens = 2, .filter = only_a}).at(0).tokens ==
        Tokens(2, letter));
  options.filter = gf::json_schema_filter(R"({"enum": [7]})", tokenizer, Tokens{0});
  options.end_tokens = Tokens{0};
  CHECK(gf::generate_many(batch, tokenizer, std::vector<Tokens>{{1}}, options).at(0).text.ends_with('7'));
}

TEST_CASE_FIXTURE(WithText, "0.1: speculation") {
  const gf::Drafter own = [](const gf::DraftContext& context) -> std::optional<gf::Draft> {
    if (context.stop.stop_requested() || !context.source.empty()) return std::nullopt;
    const std::vector<float> logits(context.vocabulary);
    return gf::Draft{.token = context.sampler.sample(logits, context.tokens, context.tokens.size()), .confidence = 0.1};
  };
  const Tokens plain = gf::generate(session, {1, 2, 1}, {.max_tokens = 4, .drafter = nullptr}).tokens;
  for (const gf::Drafter& drafter :
       {own, gf::Drafter(gf::lookup_drafter), gf::model_drafter(gf::Session{model}, tokenizer, tokenizer)}) {
    session.reset();
    const gf::Generation answer =
        gf::generate(session, {1, 2, 1}, {.max_tokens = 4, .drafter = drafter, .draft_length = 2});
    CHECK((answer.tokens == plain && answer.accepted_tokens <= answer.drafted_tokens));
  }
}

TEST_CASE_FIXTURE(WithText, "0.1: chat") {
  constexpr std::string_view source =
      "{% for m in messages %}{{ m.role ~ m.content ~ m.thinking ~ m.x }}{% endfor %}"
      "{{ tools[0] ~ y ~ strftime_now('%Y') ~ add_generation_prompt }}";
  const gf::ChatTemplate own(fixture("saved/granitemoe-1"), source);
  const gf::TemplateOptions options{
      .tools = "[1]", .variables = R"({"y": 2})", .now = std::chrono::local_seconds(), .add_generation_prompt = true};
  const std::vector turns{
      gf::Message{.role = "a", .content = "b", .reasoning = "c", .fields = R"({"x": "d"})", .control_tokens = false}};
  CHECK(own.render(turns, options) == "abcd121970True");
  CHECK(tokenizer.decode(own.encode(tokenizer, turns, options)) == "abcd121970True");
  CHECK(own.end_tokens(tokenizer, model.info) == model.info.end_tokens);
  CHECK_THROWS_AS(gf::Chat(session, tokenizer, options), gf::UnsupportedError);

  gf::Chat chat{session, tokenizer, gf::ChatTemplate(model.info, source), options};
  chat.messages = turns;
  chat.template_options.variables = R"({"y": 3})";
  std::string heard;
  const gf::ReplyCallback listen = [&](std::string_view text, gf::ReplyPart part) {
    if (part == gf::ReplyPart::answer) heard += text;
    return part != gf::ReplyPart::reasoning;
  };
  const gf::Reply first = chat.reply({.max_tokens = 3}, listen);
  CHECK((first.text == heard && first.reasoning.empty() && first.recipient.empty() && first.prompt_tokens > 0));
  CHECK((chat.say("e", {.max_tokens = 1}, listen).reused_tokens > 0 && chat.messages.size() == 4));

  gf::Batch batch{model};
  const gf::ReplyManyOptions many = gf::ManyOptions<gf::Reply>{.at_once = 1};
  const gf::TemplateOptions same = chat.template_options;
  CHECK(gf::reply_many(batch, tokenizer, own, std::vector(1, turns), same, {.max_tokens = 3}, many).at(0).text ==
        first.text);
}

TEST_CASE_FIXTURE(WithText, "0.1: embeddings") {
  Bert bert;
  gf::seed(bert, 1);
  gf::Session encoder{bert};
  for (const gf::Pooling pooling : {gf::Pooling::mean, gf::Pooling::first}) {
    const gf::EmbedOptions options{
        .max_tokens = 3, .pooling = pooling, .prefix = "q ", .progress = progress, .stop = stop};
    const gf::Embeddings found = gf::embed(encoder, tokenizer, std::vector<std::string>{"one two three"}, options);
    CHECK((found.max_tokens == 3 && found.truncated == 1));
    CHECK(gf::matmul(found.rows, gf::transposed(found.rows))(0, 0) == doctest::Approx(1));
  }
}
