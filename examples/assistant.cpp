// An assistant for a folder of text files. It answers several questions at once, and for each it searches the files.
//
//   assistant CHAT_MODEL EMBEDDING_MODEL CROSS_ENCODER FOLDER QUESTION...
#include <algorithm>
#include <filesystem>
#include <future>
#include <gatefold/text.hpp>
#include <iostream>
#include <mutex>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>

namespace gf = gatefold;

namespace {

/// The paragraphs of a folder's .txt and .md files, and their embeddings.
class Library {
 public:
  Library(const char* embedder, const char* ranker, const std::filesystem::path& folder)
      : embedder_(gf::open(embedder)), ranker_(gf::open(ranker)), embedder_words_(embedder), ranker_words_(ranker) {
    for (const auto& file : std::filesystem::recursive_directory_iterator(folder)) {
      if (file.path().extension() != ".txt" && file.path().extension() != ".md") continue;
      std::istringstream lines(gf::load_text(file.path()));
      passages_.emplace_back();
      for (std::string line; std::getline(lines, line);) {
        line.erase(line.find_last_not_of(" \t\r") + 1);
        line.empty() ? void(passages_.emplace_back()) : void(passages_.back() += line + '\n');
      }
    }
    std::erase(passages_, "");
    std::ranges::sort(passages_);  // a folder lists its files in any order
    if (passages_.empty()) throw gf::InputError("the folder has no text in .txt or .md files");
    index_ = gf::embed(embedding_, embedder_words_, passages_, {.normalize = true, .prompt_name = "document"}).rows;
  }

  /// Embeddings find 20 candidates quickly, and the cross-encoder picks the best 2 of those.
  std::string search(const std::string& query) {
    const std::scoped_lock lock(mutex_);  // a session is for one thread at a time
    const auto asked =
        gf::embed(embedding_, embedder_words_, {&query, 1}, {.normalize = true, .prompt_name = "query"}).rows;
    std::vector<std::pair<float, std::size_t>> nearest(passages_.size());
    for (std::size_t row = 0; row < nearest.size(); ++row)
      nearest[row] = {-std::inner_product(asked.data(), asked.data() + asked.size(), &index_(row, 0), 0.0F), row};
    std::ranges::sort(nearest);
    std::vector<std::string> candidates(std::min<std::size_t>(nearest.size(), 20));
    for (std::size_t at = 0; at < candidates.size(); ++at) candidates[at] = passages_[nearest[at].second];

    const gf::Ranking ranking = gf::rerank(ranking_, ranker_words_, query, candidates);
    std::string found;
    for (std::size_t at = 0; at < std::min<std::size_t>(candidates.size(), 2); ++at)
      found += candidates[ranking.order[at]];
    return found;
  }

 private:
  gf::AnyModel embedder_, ranker_;
  gf::Tokenizer embedder_words_, ranker_words_;
  gf::Session<gf::AnyModel> embedding_{embedder_}, ranking_{ranker_};
  std::vector<std::string> passages_;
  gf::Tensor<float, gf::dynamic, gf::dynamic> index_;
  std::mutex mutex_;
};

constexpr const char* tools = R"([{"type": "function", "function": {
    "name": "search", "description": "Searches the user's files",
    "parameters": {"type": "object", "required": ["query"],
                   "properties": {"query": {"type": "string", "minLength": 3, "maxLength": 200}}}}}])";

std::string answer(gf::Engine& engine, Library& library, const std::string& question) {
  gf::Chat chat{engine, {.tools = tools}};
  chat.when_full = gf::WhenFull::drop_oldest;
  chat.messages = {{"system", "Search the files, and then answer in one sentence from what you have found."}};
  const gf::Reply first = chat.say(question, {.tool_choice = {.name = "search"}});
  const gf::ToolCall& call = first.calls.at(0);
  const std::string query = nlohmann::json::parse(call.arguments).at("query");  // it fits the schema
  chat.messages.push_back(gf::tool_result(call, library.search(query)));
  chat.template_options.tools = "";  // so that it answers now
  return question + "\n  searched: " + query + "\n  " + chat.reply({.max_tokens = 200}).text + "\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 6) throw gf::InputError("usage: assistant CHAT_MODEL EMBEDDING_MODEL CROSS_ENCODER FOLDER QUESTION...");
  Library library(argv[2], argv[3], argv[4]);
  const auto model = gf::open(argv[1], {.weights = gf::Format::q8});
  gf::Engine engine{model, gf::Tokenizer(argv[1])};

  std::vector<std::future<std::string>> callers;
  callers.reserve(static_cast<std::size_t>(argc));
  for (const std::string question : std::span(argv + 5, argv + argc))
    callers.push_back(std::async(std::launch::async, answer, std::ref(engine), std::ref(library), question));
  for (auto& caller : callers) std::cout << caller.get();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
