#include "hone/data/preprocess/tokenizer.hpp"

#include <fmt/ranges.h>

#include <functional>

#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/os/process.hpp"
#include "hone/base/text.hpp"
#include "hone/data/preprocess/source.hpp"

namespace hone {
namespace {

constexpr std::string_view kScript =
#include "hone/data/preprocess/run_tokenizer.py.inc"
    ;

Path tokenizer_file(const Preprocess& options) {
  if (!options.tokenizer.empty()) {
    return is_directory(options.tokenizer) ? options.tokenizer / "tokenizer.json"
                                           : options.tokenizer;
  }
  if (const auto found = file_beside(options.model, "tokenizer.json")) return *found;
  throw bad_input("texts need a tokenizer, and no tokenizer.json lies beside the model",
                  fmt::format("name it with {}", "tokenizer"_option));
}

std::unique_ptr<Child> start_python(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), environment("HONE_PYTHON").value_or("python3"));
  try {
    return std::make_unique<Child>(arguments);
  } catch (const Error& error) {
    throw Error(ErrorCode::Unavailable,
                {.cause = "texts need Python with the package tokenizers: " + error.detail().cause,
                 .fix = "name a Python in HONE_PYTHON, or give the tokens as arrays"});
  }
}

// The script says what `kind` may be.
void run_tokenizer(const char* kind, const std::vector<std::string>& items,
                   const Preprocess& options, Lengths lengths,
                   const std::function<void(const Json&)>& take) {
  if (items.empty()) return;
  const Path tokenizer = tokenizer_file(options);
  read_file(tokenizer, "tokenizer");
  const TemporaryFolder folder;
  const Path list = folder.path() / "items";
  write_file(list, fmt::format("{}", fmt::join(items, std::string_view("\0", 1))));
  // From a file, as with -c Python would import modules from the user's folder.
  const Path script = folder.path() / "run_tokenizer.py";
  write_file(script, kScript);
  const auto python = start_python({script.string(), tokenizer.string(), list.string(), kind,
                                    std::to_string(lengths.least),
                                    std::to_string(options.may_cut ? lengths.most : 0)});
  std::string complaint;
  for (bool ended = false;;) {
    const auto line = python->read_line(0.1);
    if (!line && ended) break;
    if (!line) {
      ended = python->end().has_value();
    } else if (const Json answer = Json::parse(*line, nullptr, false); answer.is_array()) {
      take(answer);
    } else {
      complaint = *line;
      log_debug("{}", complaint);
    }
  }
  const Child::End end = python->end().value();
  if (end.status == 0 && end.signal == 0) return;
  const size_t tab = complaint.rfind('\t');
  if (tab == std::string::npos)
    throw failure(fmt::format("the tokenizer ended with {}: {}", end.describe(), complaint));
  throw bad_input(complaint.substr(0, tab), complaint.substr(tab + 1));
}

std::vector<Encoding> encode(const char* kind, const std::vector<std::string>& items,
                             const Preprocess& options, Lengths lengths) {
  std::vector<Encoding> encodings;
  run_tokenizer(kind, items, options, lengths, [&](const Json& answer) {
    encodings.push_back({answer.at(0), answer.at(1), answer.at(2)});
  });
  return encodings;
}

}  // namespace

bool is_text_name(const Path& path) {
  return is_one_of(lowercase_extension(path), {".txt", ".tsv", ".csv"});
}

std::vector<Encoding> encode_files(const std::vector<Path>& files, bool whole,
                                   const Preprocess& options, Lengths lengths) {
  std::vector<std::string> names;
  names.reserve(files.size());
  for (const Path& file : files) names.push_back(file.string());
  return encode(whole ? "whole" : "lines", names, options, lengths);
}

std::vector<Encoding> encode_texts(const std::vector<std::string>& texts, const Preprocess& options,
                                   Lengths lengths) {
  return encode("texts", texts, options, lengths);
}

std::vector<std::string> decode_tokens(const std::vector<std::vector<int64_t>>& rows,
                                       const Preprocess& options) {
  std::vector<std::string> lists;
  lists.reserve(rows.size());
  for (const auto& row : rows) lists.push_back(fmt::format("{}", row));
  std::vector<std::string> texts;
  run_tokenizer("tokens", lists, options, {},
                [&](const Json& answer) { texts.push_back(answer.at(0)); });
  return texts;
}

}  // namespace hone
