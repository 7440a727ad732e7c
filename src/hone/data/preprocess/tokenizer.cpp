#include "hone/data/preprocess/tokenizer.hpp"

#include <fmt/format.h>

#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/os/process.hpp"
#include "hone/base/text.hpp"
#include "hone/data/preprocess/source.hpp"

namespace hone {
namespace {

constexpr std::string_view kScript =
#include "hone/data/preprocess/encode_texts.py.inc"
    ;

Path tokenizer_file(const Preprocess& options) {
  if (!options.tokenizer.empty()) {
    return is_directory(options.tokenizer) ? options.tokenizer / "tokenizer.json"
                                           : options.tokenizer;
  }
  if (const auto found = file_beside(options.model, "tokenizer.json")) return *found;
  throw bad_input("the samples are texts, and no tokenizer.json lies beside the model",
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

}  // namespace

bool is_text_name(const Path& path) {
  return is_one_of(lowercase_extension(path), {".txt", ".tsv", ".csv"});
}

std::vector<Encoding> encode_texts(const std::vector<Path>& files, bool whole,
                                   const Preprocess& options, Lengths lengths) {
  const Path tokenizer = tokenizer_file(options);
  read_file(tokenizer, "tokenizer");
  const TemporaryFolder folder;
  std::string names;
  for (const Path& file : files) names += file.string() + '\0';
  write_file(folder.path() / "files", names);
  // From a file, as with -c Python would import modules from the user's folder.
  write_file(folder.path() / "encode_texts.py", kScript);
  const auto python =
      start_python({(folder.path() / "encode_texts.py").string(), tokenizer.string(),
                    (folder.path() / "files").string(), whole ? "whole" : "lines",
                    std::to_string(lengths.least), std::to_string(lengths.most)});
  std::vector<Encoding> encodings;
  std::string complaint;
  for (bool ended = false;;) {
    const auto line = python->read_line(0.1);
    if (!line && ended) break;
    if (!line) {
      ended = python->end().has_value();
    } else if (const Json tokens = Json::parse(*line, nullptr, false); tokens.is_array()) {
      encodings.push_back({tokens.at(0), tokens.at(1), tokens.at(2)});
    } else {
      log_debug("{}", complaint = *line);
    }
  }
  const Child::End end = python->end().value();
  if (end.status == 0 && end.signal == 0) return encodings;
  const size_t tab = complaint.rfind('\t');
  if (tab == std::string::npos)
    throw failure(fmt::format("the tokenizer ended with {}: {}", end.describe(), complaint));
  throw bad_input(complaint.substr(0, tab), complaint.substr(tab + 1));
}

}  // namespace hone
