#include <algorithm>
#include <cstdio>

#include "hone/base/log.hpp"
#include "hone/cli/command_line.hpp"
#include "hone/cli/flags.hpp"
#include "hone/workflows/sweep/messages.hpp"

namespace hone::cli {
namespace {

int exit_status(const Error& error) {
  if (error.code() == ErrorCode::Interrupted) return 130;
  if (error.code() == ErrorCode::Inaccurate || error.code() == ErrorCode::OverLimit) return 3;
  return error.code() == ErrorCode::Failed ? 1 : 2;
}

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw failure("cannot write to standard output: " + system_error_text());
  }
}

int run_command_line(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  keep_free_memory();
  set_spelling(spell_flag);
  if (words.size() == 3 && words[1] == kStepCommand) {
    answer_step(words[2]);
    return 0;
  }
  Display display;
  std::optional<Report> report;
  std::optional<Error> stopped;
  try {
    report = execute(words, display);
  } catch (const std::exception&) {
    stopped = current_error();
  }
  if (stopped) {
    report.emplace("error").miss = stopped;
    display.json |= std::ranges::count(words, "--json") > 0;  // parsing may have stopped early
  }
  if (!report) return 0;
  print(display.json ? to_text(to_json(*report)) + "\n"
                     : to_terminal(*report, display.verbosity > 0 ? SIZE_MAX : 24));
  if (!report->miss) return 0;
  log_message(LogLevel::Error, report->miss->what());
  return exit_status(*report->miss);
}

}  // namespace
}  // namespace hone::cli

int main(int argc, char** argv) {
  try {
    return hone::cli::run_command_line(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
