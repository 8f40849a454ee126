// Times a chat model's answers with and without drafts from the context, in turns. It fails if the tokens differ.
#include <algorithm>
#include <chrono>
#include <gatefold/text.hpp>
#include <iomanip>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

namespace gf = gatefold;

namespace {

struct Task {
  std::string name;
  std::string prompt;
  gf::Sampling sampling{};
};

const char* const file_to_edit = R"(import csv
from pathlib import Path


def load_orders(path):
    """Read the orders from a CSV file, and skip those that were cancelled."""
    orders = []
    with Path(path).open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["status"] == "cancelled":
                continue
            orders.append({"customer": row["customer"], "amount": float(row["amount"])})
    return orders


def total_by_customer(orders):
    """Add up what each customer has spent."""
    totals = {}
    for order in orders:
        totals[order["customer"]] = totals.get(order["customer"], 0.0) + order["amount"]
    return totals


def print_report(path, limit=10):
    totals = total_by_customer(load_orders(path))
    ranking = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    for customer, amount in ranking[:limit]:
        print(f"{customer:<30} {amount:>10.2f}")
)";

using Clock = std::chrono::steady_clock;
using Session = gf::Session<gf::AnyModel>;

struct Round {
  gf::Generation answer;
  double plain = 0;  ///< tokens per second
  double drafted = 0;
};

/// Two forks give the same answer. They take turns every 16 tokens, so that a drift of the machine affects both alike.
Round run_round(const Session& prompted, gf::Token last, const gf::Sampling& sampling) {
  Session with_drafts = prompted.fork();
  Session plain = prompted.fork();
  std::vector<gf::Token> tokens{last};
  std::size_t repeated = 0;
  std::chrono::duration<double> plain_time{};
  std::chrono::duration<double> drafted_time{};
  Clock::time_point start = Clock::now();
  const auto lap = [&] {
    const Clock::time_point before = std::exchange(start, Clock::now());
    return start - before;
  };

  const auto catch_up = [&] {
    const gf::GenerateOptions options{
        .max_tokens = tokens.size() - 1 - repeated, .sampling = sampling, .drafter = nullptr};
    if (options.max_tokens == 0) return;
    lap();
    gf::generate(plain, {tokens[repeated]}, options, [&](gf::Token token) {
      plain_time += lap();
      if (token != tokens[++repeated]) throw gf::InputError("drafts have changed the answer");
      return true;
    });
    plain.rewind(1);
    lap();
  };
  const gf::GenerateOptions options{.max_tokens = 256, .sampling = sampling, .drafter = gf::lookup_drafter};
  Round round{gf::generate(with_drafts, {last}, options, [&](gf::Token token) {
    drafted_time += lap();
    tokens.push_back(token);
    if (tokens.size() > repeated + 16) catch_up();
    return true;
  })};
  catch_up();
  round.plain = static_cast<double>(repeated) / plain_time.count();
  round.drafted = static_cast<double>(repeated) / drafted_time.count();
  return round;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

void compare(Session& session, std::span<const gf::Token> prompt, const Task& task, int rounds) {
  session.reset();
  session.forward(prompt.first(prompt.size() - 1));
  std::vector<double> plain;
  std::vector<double> drafted;
  std::vector<double> ratios;
  gf::Generation last;
  for (int count = 0; count < rounds; ++count) {
    const Round round = run_round(session, prompt.back(), task.sampling);
    plain.push_back(round.plain);
    drafted.push_back(round.drafted);
    ratios.push_back(round.drafted / round.plain);
    last = round.answer;
  }
  std::cout << std::fixed << std::setprecision(1) << "| " << task.name << " | " << last.tokens.size() << " | "
            << median(plain) << " | " << median(drafted) << " | " << std::setprecision(2) << median(ratios) << " ("
            << std::ranges::min(ratios) << " to " << std::ranges::max(ratios) << ") | " << last.accepted_tokens
            << " of " << last.drafted_tokens << " |\n"
            << std::flush;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 4) throw gf::InputError("usage: speculation MODEL [ROUNDS [edit|story|essay]]");
  const gf::AnyModel model = gf::open(argv[1], {.weights = gf::Format::q8});
  const gf::Tokenizer tokenizer(argv[1]);
  const gf::ChatTemplate format(model.info);
  Session session{model, {.threads = 2}};
  const std::vector<Task> tasks{
      {"edit",
       "Rename the function load_orders to read_orders in this file. Reply with the whole file.\n\n```python\n" +
           std::string(file_to_edit) + "```"},
      {"story", "Write a story about a lighthouse keeper who finds a map.", {.temperature = 0.8, .seed = 1}},
      {"essay", "Explain why the Roman Republic fell."}};
  const gf::TemplateOptions same_day{.now = std::chrono::local_days(std::chrono::year(2025) / 1 / 31)};
  std::cout << "| Task | Tokens | Plain | With lookup | Ratio | Drafts accepted |\n|---|---|---|---|---|---|\n";
  for (const Task& task : tasks) {
    if (argc == 4 && task.name != argv[3]) continue;
    compare(session, format.encode(tokenizer, std::vector<gf::Message>{{"user", task.prompt}}, same_day), task,
            argc > 2 ? std::max(std::stoi(argv[2]), 1) : 3);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
