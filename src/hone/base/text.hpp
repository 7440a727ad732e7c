#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hone {

std::string lowercase(std::string_view text);
std::string_view trim(std::string_view text);
/// Splits at any of the `separators` and drops empty pieces.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
std::string_view without_bom(std::string_view text);
bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices);
bool contains_any(std::string_view text, std::initializer_list<std::string_view> pieces);

/// These accept only a text that is one number as a whole.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);

/// Whether `text` equals `pattern`, where * stands for any run of characters and ? for one.
bool glob_match(std::string_view pattern, std::string_view text);

/// "'a', 'b', 'c'", cut short after `most` names.
std::string quoted_list(const std::vector<std::string>& names, size_t most = 12);
std::string format_bytes(uint64_t bytes);
/// Reads "512M" or "2GiB"; a bare number counts megabytes, as it does for trtexec.
uint64_t parse_bytes(std::string_view text);

}  // namespace hone
