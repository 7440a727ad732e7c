#pragma once

#include <optional>
#include <string>

#include "hone/base/error.hpp"
#include "hone/base/json.hpp"

namespace hone {

/// What every workflow returns. Each section is a record (an object) or a table (an array of
/// records). A key's ending gives its unit: _ms, _seconds, _bytes, _percent.
struct Report {
  explicit Report(std::string name) : command(std::move(name)) {}

  Json& operator[](const std::string& section) { return sections[section]; }

  std::string command;
  Json sections = Json::object();
  /// Set if the work ran to its end but missed a tolerance or a budget.
  std::optional<Error> miss;
};

Json to_json(const Report& report);
Json to_json(const Error& error);
/// Tables show at most `most_rows` rows.
std::string to_terminal(const Report& report, size_t most_rows = 24);
std::string to_markdown(const Report& report);

}  // namespace hone
