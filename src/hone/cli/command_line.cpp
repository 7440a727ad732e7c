#include "hone/cli/command_line.hpp"

#include <fmt/format.h>

#include <map>

#include "hone/cli/completion.hpp"
#include "hone/cli/flags.hpp"
#include "hone/cli/trtexec.hpp"

namespace hone::cli {
namespace {

const std::map<std::string_view, const char*>& examples() {
  static const std::map<std::string_view, const char*> by_command = {
      {"optimize", "model.onnx --data photos --labels labels.csv --max-drop 1"},
      {"convert", "model.onnx --precision int8 --data photos -o int8.onnx"},
      {"build", "model.onnx --precision fp16 --dim batch=1:8:16 -o model.engine"},
      {"run", "model.engine --inputs in.npz -o out.npz"},
      {"generate", "decoder.engine --prompt 'Once upon a time'"},
      {"inspect", "model.onnx --backend tensorrt"},
      {"benchmark", "model.onnx -p fp16 --batch 8 --backend tensorrt cuda"},
      {"sweep", "model.onnx -p fp32 fp16 int8 -b 1 4 8 --max-latency 5"},
      {"report", "model.sweep/report.*-of-4.json -o all.html"},
      {"export", "model.engine --triton models"},
      {"accuracy", "--reference model.onnx --candidate model.engine --data photos"},
      {"devices", "--json"},
      {"cache", "prune --max-size 10G"}};
  return by_command;
}

void add_display_flags(CLI::App& app, Display& display) {
  app.add_flag_callback(
         "--json", [&] { display.json = true; }, "Print one JSON document")
      ->group(kGeneralGroup);
  app.add_flag_function(
         "-v,--verbose", [&](int64_t count) { display.verbosity += static_cast<int>(count); },
         "Show details and the parser's trace; twice, everything")
      ->group(kGeneralGroup);
}

void add_commands(CLI::App& app, Flags& flags, Display& display) {
  add_display_flags(app, display);
  const auto first = commands()[0].start();
  for (const Option& option : first->options()) {
    if (option.group == kGeneralGroup) flags.add(app, "", option);
  }
  for (const Command& command : commands()) {
    CLI::App& sub = *app.add_subcommand(command.name, command.help);
    sub.footer(fmt::format("Example: hone {} {}", command.name, examples().at(command.name)));
    const auto call = command.start();
    for (const Option& option : call->options()) flags.add(sub, command.name, option);
    add_display_flags(sub, display);
  }
}

}  // namespace

std::optional<Report> execute(const std::vector<std::string>& words, Display& display) {
  CLI::App app("Hone takes an ONNX model to the fastest engine that is still accurate.", "hone");
  app.set_version_flag("--version", fmt::format("hone {}", hone_version()));
  Flags flags;
  add_commands(app, flags, display);
  CLI::App& completion =
      *app.add_subcommand("completion", "Print a script that completes commands and flags");
  completion.footer("Example: source <(hone completion bash)");
  const auto print_completion = define_completion(completion, app);
  app.require_subcommand(0, 1);
  try {
    app.parse(std::vector<std::string>(words.rbegin(), std::prev(words.rend())));
  } catch (const CLI::Success& shown) {
    app.exit(shown);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (const auto advice = advice_on_trtexec_flags(words))
      throw bad_input("these flags are trtexec's", *advice);
    const auto chosen = app.get_subcommands();
    throw bad_input(error.what(), fmt::format("see 'hone {}--help'",
                                              chosen.empty() ? "" : chosen[0]->get_name() + " "));
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    throw bad_input("no command was given", "choose one of those above");
  }
  if (completion) {
    print_completion();
    return std::nullopt;
  }
  const auto call = find_command(app.get_subcommands()[0]->get_name()).start();
  flags.apply(*call);
  call->verbosity = display.verbosity;
  call->command_line = words;
  return call->run();
}

}  // namespace hone::cli
