#include "hone/data/vocabulary.hpp"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <utility>

#include "hone/base/log.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/data/preprocess/source.hpp"

namespace hone {
namespace {

// An object from each piece to its number, or a list of pieces with their scores.
Vocabulary from_json(const nlohmann::json& file) {
  constexpr size_t kMostSymbols = 1 << 24;
  Vocabulary pieces;
  const auto set = [&](size_t id, std::string piece) {
    if (id >= kMostSymbols) return;
    // Byte-level BPE and SentencePiece have their own signs for white space.
    for (const auto& [sign, meant] : {std::pair("Ġ", " "), {"Ċ", "\n"}, {"▁", " "}})
      boost::replace_all(piece, sign, meant);
    pieces.resize(std::max(pieces.size(), id + 1));
    pieces[id] = std::move(piece);
  };
  const bool is_tokenizer = file.contains("model") && file["model"].is_object();
  const auto& entries = is_tokenizer ? file["model"].at("vocab") : file;
  for (const auto& [key, entry] : entries.items()) {
    if (entries.is_array()) {
      set(pieces.size(), entry.at(0));
    } else {
      set(entry, key);
    }
  }
  for (const auto& added : is_tokenizer ? file.value("added_tokens", nlohmann::json()) : nullptr)
    set(added.at("id"), added.at("content"));
  return pieces;
}

}  // namespace

Vocabulary find_vocabulary(const Model& model, const Path& path) {
  if (const auto listed = model.metadata.find("character"); listed != model.metadata.end()) {
    // The list leaves out the blank before it and the space after it.
    Vocabulary symbols{""};
    for (const std::string_view symbol : split(listed->second, "\r\n"))
      symbols.emplace_back(symbol);
    symbols.emplace_back(" ");
    return symbols;
  }
  const auto tokenizer = file_beside(path, "tokenizer.json");
  const auto file = tokenizer ? tokenizer : file_beside(path, "vocab.json");
  if (!file) return {};
  try {
    // Hone's own Json keeps keys in order, which is slow for so many.
    Vocabulary pieces = from_json(nlohmann::json::parse(map_file(*file).view()));
    for (std::string& piece : pieces) {
      if (!tokenizer && piece == "|") piece = " ";
      if (!tokenizer && is_one_of(piece, {"<pad>", "[PAD]", "<blank>"})) piece.clear();
    }
    return pieces;
  } catch (const Json::exception& error) {
    log_warning("'{}' gives no vocabulary: {}", file->string(), error.what());
    return {};
  }
}

std::string spelled(const std::vector<int64_t>& symbols, const Vocabulary& vocabulary) {
  std::string text;
  for (const int64_t symbol : symbols) {
    const bool known = symbol >= 0 && symbol < std::ssize(vocabulary);
    text += known ? vocabulary[symbol] : fmt::format("<{}>", symbol);
  }
  return text;
}

}  // namespace hone
