// The engine: shared passes and prefixes, its queue and budget, and requests that fail or are cancelled.
#include <doctest/doctest.h>

#include <atomic>
#include <gatefold/text.hpp>
#include <gatefold/text/engine/slot_pool.hpp>
#include <random>
#include <semaphore>
#include <thread>

#include "support/chat.hpp"
#include "support/numbers.hpp"

using namespace gatefold;
using namespace gatefold::test;

namespace {

/// Counts the rows that go through the model, and throws at a prompt full of poison.
struct Probe {
  static constexpr std::size_t input_width = 8;
  static constexpr std::size_t output_width = 8;
  static constexpr Token poison = 330;
  static inline std::atomic<std::size_t> rows = 0;
  static inline std::atomic<std::size_t> most_rows = 0;

  static void forward(Input<8> x, Output<8> y, Pass pass) {
    if (std::ranges::count(pass.tokens(), poison) > 6) throw InputError("poison");
    rows += x.shape()[0];
    most_rows = std::max(most_rows.load(), x.shape()[0]);
    Identity<8>::forward(x, y, pass);
  }
};

using Attends = Attention<8, Heads{1, 1, 8}>;
using Model = Decoder<Embedding<331, 8>, Stack<Probe, AnyLayer, Attends>, RMSNorm<8>>;

struct Served {
  Model model = with(Attends());
  Tokenizer tokenizer{tokenizer_file("byte_level")};
  std::counting_semaphore<> entered{0};
  std::counting_semaphore<> gate{0};

  static Model with(const AnyLayer& mixer) {
    Model made;
    made.layers.get<1>() = mixer;
    seed(made, 2);
    return made;
  }

  static std::vector<Token> some(std::size_t count, std::uint64_t seed, std::vector<Token> tokens = {}) {
    for (std::size_t at = 0; at < count; ++at)
      tokens.push_back(static_cast<Token>(detail::random_bits(seed, at) % 300));
    return tokens;
  }

  static Request request(const std::vector<Token>& tokens, std::size_t length = 5) {
    return {.tokens = tokens,
            .options = {.max_tokens = length,
                        .sampling = {.temperature = 1, .repetition_penalty = 1.1, .seed = tokens.size()},
                        .log_probabilities = 0}};
  }

  [[nodiscard]] bool is_as_alone(const Reply& reply, const Request& asked) const {
    Session session{model, {.threads = 1}};
    const Generation alone = generate(session, asked.tokens, asked.options);
    return reply.tokens == alone.tokens &&
           std::ranges::equal(reply.log_probabilities, alone.log_probabilities,
                              [](const TokenScores& a, const TokenScores& b) {
                                return a.chosen.log_probability == b.chosen.log_probability;
                              });
  }

  /// Keeps the engine's thread in a filter until `gate` is released, so that the next requests arrive together.
  PendingReply hold(Engine& engine, std::size_t length = 1) {
    Request first = request({1}, length);
    first.options.drafter = nullptr;
    first.options.filter = [this](std::span<float>, std::span<const Token> generated) {
      if (!generated.empty()) return;
      entered.release();
      gate.acquire();
    };
    PendingReply pending = engine.submit(first);
    entered.acquire();
    return pending;
  }

  /// Sends them together, and returns the rows that they took.
  std::size_t rows_for(Engine& engine, const std::vector<Request>& requests) {
    PendingReply held = hold(engine);
    std::vector<PendingReply> pending;
    pending.reserve(requests.size());
    for (const Request& asked : requests) pending.push_back(engine.submit(asked));
    Probe::rows = 0;
    gate.release();
    std::vector<Reply> replies(pending.size());
    for (std::size_t at = 0; at < pending.size(); ++at) replies[at] = pending[at].get();
    const std::size_t rows = Probe::rows;
    for (std::size_t at = 0; at < pending.size(); ++at) CHECK(is_as_alone(replies[at], requests[at]));
    return rows;
  }
};

}  // namespace

TEST_CASE_FIXTURE(Served, "an equal start is computed once, also for a recurrent state or a window") {
  Attends windowed;
  windowed.mask.window = 20;
  for (const AnyLayer& mixer : {AnyLayer(Attends()), AnyLayer(GatedShortConv<8>()), AnyLayer(windowed)}) {
    model = with(mixer);
    Engine engine{model, tokenizer, {.session = {.chunk = 32, .threads = 2}}};
    std::vector<Request> requests(5);
    for (std::size_t at = 0; at < requests.size(); ++at) requests[at] = request(some(200, at + 2, some(150, 1)), 1);
    CHECK(rows_for(engine, {requests.begin(), requests.end() - 1}) == 150 + 4 * 200);
    CHECK(rows_for(engine, {requests.back()}) == 200);
    CHECK(rows_for(engine, {request(some(30, 9, requests.back().tokens), 1)}) == 30);  // a next turn
    requests.back().cache_group = "another";
    CHECK(rows_for(engine, {requests.back()}) == 350);
    CHECK(engine.status().memory > 0);
  }
}

TEST_CASE_FIXTURE(Served, "a long prompt is cut while another request decodes") {
  Engine engine{model, tokenizer, {.session = {.threads = 1}, .prompt_rows = 24}};
  PendingReply decoding = hold(engine, 60);
  const Request long_one = request(some(500, 1), 1);
  PendingReply reading = engine.submit(long_one);
  Probe::most_rows = 0;
  gate.release();
  const Reply reply = reading.get();
  CHECK(decoding.get().tokens.size() == 60);
  CHECK(Probe::most_rows == 25);
  CHECK(is_as_alone(reply, long_one));
}

TEST_CASE_FIXTURE(Served, "a short request that waits for a shared start does not wait for other long prompts") {
  Engine engine{model, tokenizer, {.session = {.chunk = 32, .threads = 1}}};
  std::vector requests{request(some(300, 1), 1), request(some(400, 2), 1), request(some(10, 3, some(20, 2)), 1)};
  std::atomic<int> finished = 0;
  std::atomic<int> place = -1;
  for (Request& asked : requests) {
    asked.options.filter = [&, is_short = asked.tokens.size() == 30](std::span<float>, std::span<const Token>) {
      const int before = finished++;
      if (is_short && place < 0) place = before;
    };
  }
  CHECK(rows_for(engine, requests) < 300 + 400 + 30);  // so it did wait
  CHECK(place == 0);
}

TEST_CASE_FIXTURE(Served, "a request lets go at once of the pages that it does not share, as the budget assumes") {
  Session empty{model, {.threads = 1}};
  detail::SlotPool pool(empty.runner(), endless, 1);
  const auto first = pool.take(some(300, 1), {}, 300);
  first->session->forward(first->tokens.data(), 300, nullptr, 0);
  CHECK(pool.take(some(5, 2, some(20, 1)), {}, 25)->position() == 20);
  const auto last_page = [&] {
    return static_cast<const detail::Cache*>(first->session->sequence().states[0]->object())->head(0).pages[4];
  };
  const std::byte* before = last_page();
  first->session->forward(first->tokens.data(), 1, nullptr, 0);
  CHECK(last_page() == before);  // it would copy a page that the other still held
}

TEST_CASE_FIXTURE(Served, "requests wait or pause for memory, and still get their own bits") {
  const std::size_t page = memory_needed(model, {.context = 64}).cache;
  Engine engine{model, tokenizer, {.session = {.threads = 1}, .memory = 7 * page}};
  CHECK(engine.context() == 7 * 64);
  std::atomic<std::size_t> most = 0;
  std::vector<Request> requests(3, request({}));
  for (std::size_t at = 0; at < requests.size(); ++at) {
    requests[at] = request(some(20 + at, at), 260);
    requests[at].options.drafter = nullptr;
    requests[at].options.filter = [&](std::span<float>, std::span<const Token>) {
      most = std::max(most.load(), engine.status().memory);
    };
  }
  CHECK(rows_for(engine, requests) > 3 * 281);  // one has paused, and was computed anew
  CHECK((most > 5 * page && most <= 7 * page));
  CHECK_REFUSED(ContextFullError, "the context holds 448", engine.submit(request(some(449, 1))));
  CHECK(engine.reply(request(some(440, 1), 20)).finish == Finish::context_full);
  CHECK_REFUSED(InputError, "the shortest request takes", Engine(model, tokenizer, {.memory = page - 1}));
}

TEST_CASE_FIXTURE(Served, "a full queue refuses, and errors stay with their requests") {
  Engine engine{model, tokenizer, {.session = {.threads = 2}, .at_once = 6, .max_queued = 1}};
  CHECK_REFUSED(InputError, "the prompt is empty", engine.submit({}));
  const auto filtered_with = [](const char* vocabulary) {
    return GenerateOptions{.max_tokens = 1,
                           .filter = choice_filter({"a"}, Tokenizer(tokenizer_file(vocabulary)), std::vector{2})};
  };
  Session alone{model, {.threads = 1}};
  CHECK(generate(alone, tokenizer, "b", filtered_with("byte_level")).text.starts_with('a'));
  CHECK_REFUSED(InputError, "another tokenizer", generate(alone, tokenizer, "b", filtered_with("llama2")));
  CHECK_REFUSED(InputError, "another tokenizer", engine.submit({.prompt = "b", .options = filtered_with("llama2")}));
  CHECK_REFUSED(InputError, "only one of", engine.submit({.prompt = "a", .tokens = {1}}));
  CHECK_REFUSED(InputError, "999", engine.submit({.tokens = {999}}));
  CHECK_REFUSED(UnsupportedError, "has no chat template", engine.submit({.messages = {{"user", "Hi"}}}));

  PendingReply held = hold(engine);
  const Request healthy = request(some(9, 1), 30);
  Request filtered = healthy;
  filtered.options.filter = [](std::span<float> logits, std::span<const Token> made) {
    logits[0] = made.size() == 3 ? NAN : 0;
  };
  Request waiting = healthy;
  waiting.options.progress = [&](std::size_t, std::size_t) { engine.reply(healthy); };
  PendingReply good = engine.submit(healthy);
  PendingReply bad_filter = engine.submit(filtered);
  PendingReply bad_callback = engine.submit(healthy);
  PendingReply cancelled = engine.submit(healthy);
  PendingReply bad_layer = engine.submit(request(std::vector(7, Probe::poison)));
  PendingReply stopped = engine.submit(healthy);
  CHECK_REFUSED(QueueFullError, "its queue holds 1", engine.submit(healthy));
  CHECK(engine.status().running + engine.status().waiting == 7);
  CHECK(!good.poll());
  cancelled.cancel();
  gate.release();

  CHECK_REFUSED(InputError, "poison", bad_layer.get());
  CHECK_REFUSED(InputError, "is nan", bad_filter.get());
  CHECK_REFUSED(FileError, "mine",
                bad_callback.get([](std::string_view, ReplyPart) -> bool { throw FileError("mine"); }));
  CHECK_THROWS_AS(cancelled.get(), Cancelled);
  CHECK(stopped.get([](std::string_view, ReplyPart) { return false; }).finish == Finish::callback);
  std::string streamed;
  const Reply reply = good.get([&](std::string_view text, ReplyPart) { return !(streamed += text).empty(); });
  CHECK((is_as_alone(reply, healthy) && streamed == reply.text));
  CHECK_REFUSED(InputError, "taken already", good.get());
  CHECK_REFUSED(InputError, "cannot wait for its own engine", engine.reply(waiting));
}

TEST_CASE_FIXTURE(Served, "a request that outlives its engine is cancelled") {
  std::optional<Engine> engine(std::in_place, model, tokenizer, EngineOptions{.session = {.threads = 1}, .at_once = 1});
  std::stop_source stop;
  Request slow = request({1}, 4000);
  slow.options.filter = [](std::span<float>, std::span<const Token>) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  };
  PendingReply running = engine->submit(slow);
  PendingReply queued = engine->submit(slow);
  slow.options.stop = stop.get_token();
  PendingReply with_token = engine->submit(slow);
  stop.request_stop();
  CHECK_THROWS_AS(with_token.get(), Cancelled);
  engine.reset();
  CHECK_THROWS_AS(running.get(), Cancelled);
  // The system usually gives this thread the id that the engine's had.
  std::thread([&] { CHECK_THROWS_AS(queued.get(), Cancelled); }).join();
}

TEST_CASE_FIXTURE(Served, "callers on many threads, some of whom cancel, get what they would get alone") {
  model = with(GatedShortConv<8>());
  const LogitFilter shared = regex_filter("[a-m ]{4,200}", tokenizer, std::vector{2});
  const std::size_t page = memory_needed(model, {.context = 64}).cache;
  Engine engine{model,
                tokenizer,
                {.session = {.chunk = 32, .threads = 2},
                 .at_once = 4,
                 .memory = 14 * page,
                 .prompt_rows = 8,
                 .chat_template = template_of("{% for m in messages %}{{ m.content }}{% endfor %}")}};
  std::atomic<int> wrong = 0;
  const auto call = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int round = 0; round < 12; ++round) {
      Request asked = request(some(1 + random() % 40, random(), some(70, random() % 2)), 1 + random() % 12);
      asked.options.end_tokens = {2};
      if (random() % 2 == 0) asked.options.filter = shared;
      PendingReply pending = engine.submit(asked);
      if (random() % 3 != 0) wrong += is_as_alone(pending.get(), asked) ? 0 : 1;
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 500));
    }
    Session session{model, {.threads = 1}};
    Chat own(session, tokenizer, template_of("{% for m in messages %}{{ m.content }}{% endfor %}"));
    Chat served(engine);
    for (const char* text : {"What is a mixture of experts?", "And a router?"})
      wrong += own.say(text, {.max_tokens = 4}).tokens == served.say(text, {.max_tokens = 4}).tokens ? 0 : 1;
  };
  std::vector<std::thread> callers(6);
  for (unsigned seed = 0; std::thread & caller : callers) caller = std::thread(call, seed++);
  for (std::thread& caller : callers) caller.join();
  CHECK(wrong == 0);
  CHECK(engine.status().running + engine.status().waiting == 0);
}

TEST_CASE_FIXTURE(Served, "a full chat drops its oldest turns, with their tool exchanges, and says which") {
  const ChatTemplate format = template_of("{% for m in messages %}{{ m.content }}{% endfor %}");
  const auto text = [](char letter, std::size_t tokens) { return std::string(tokens, letter); };
  REQUIRE(format.encode(tokenizer, std::vector<Message>{{"user", text('#', 9) + text('$', 9)}}).size() == 18);
  const std::vector<Message> whole{
      {"system", text('#', 10)},    {"user", text('$', 10)},      {"assistant", text('%', 10)}, {"tool", text('&', 10)},
      {"assistant", text('%', 10)}, {"user", text('$', 10)},      {"assistant", text('%', 10)}, {"tool", text('&', 10)},
      {"tool", text('&', 10)},      {"assistant", text('%', 10)}, {"tool", text('&', 10)}};
  const auto dropped_with = [&](std::size_t context, std::size_t max_tokens, Finish finish = Finish::max_tokens) {
    Session session{model, {.context = context, .threads = 1}};
    Engine engine{model, tokenizer, {.session = {.context = context, .threads = 1}, .chat_template = format}};
    std::string indices;
    std::vector<Token> tokens;
    for (Chat<Model> chat : {Chat(session, tokenizer, format), Chat<Model>(engine)}) {
      chat.messages = whole;
      chat.when_full = WhenFull::drop_oldest;
      const Reply reply = chat.reply({.max_tokens = max_tokens, .end_tokens = std::vector<Token>()});
      CHECK(reply.finish == finish);
      CHECK(chat.messages.size() + reply.dropped.size() == whole.size() + 1);
      CHECK(reply.prompt_tokens == 10 * (whole.size() - reply.dropped.size()));
      CHECK(chat.messages[0].role + chat.messages[1].role == "systemuser");
      CHECK((tokens.empty() || tokens == reply.tokens));
      tokens = reply.tokens;
      indices.clear();
      for (const auto& [index, message] : reply.dropped) indices += detail::concat(index, message.role.substr(0, 1));
    }
    return indices;
  };
  CHECK(dropped_with(120, 5).empty());
  CHECK(dropped_with(120, 20) == "1u2a3t4a");  // during the reply
  CHECK(dropped_with(100, 5) == "1u2a3t4a");
  CHECK(dropped_with(72, 5) == "1u2a3t4a6a7t8t");
  CHECK(dropped_with(45, 9, Finish::context_full) == "1u2a3t4a6a7t8t");
  CHECK_REFUSED(ContextFullError, "has 40 tokens", dropped_with(39, 1));

  Session session{model, {.context = 60, .threads = 1}};
  Chat chat(session, tokenizer, format);
  chat.messages = {whole[0], whole[1], whole[2], {"user", text('&', 10)}};
  chat.when_full = WhenFull::drop_oldest;
  chat.reply({.max_tokens = 1});
  chat.messages.pop_back();
  const Reply longer = chat.reply({.max_tokens = 30, .end_tokens = std::vector<Token>()});
  CHECK((longer.dropped.size() == 2 && longer.reused_tokens == 10));  // only the system message was not computed anew
}
