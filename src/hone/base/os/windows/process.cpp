#include "hone/base/os/process.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "hone/base/error.hpp"
#include "hone/base/os/windows/win32.hpp"
#include "hone/base/progress.hpp"

namespace hone {
namespace {

// A backslash is doubled only where a quotation mark follows.
std::wstring command_line(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) {
    line += '"';
    size_t backslashes = 0;
    for (const char c : word) {
      if (c == '"') line.append(backslashes + 1, '\\');
      backslashes = c == '\\' ? backslashes + 1 : 0;
      line += c;
    }
    line.append(backslashes, '\\').append("\" ");
  }
  return Path(line).native();
}

std::wstring environment_with(const std::map<std::string, std::string>& variables) {
  std::wstring block;
  for (const auto& [name, value] : variables) block += Path(name + "=" + value).native() + L'\0';
  wchar_t* own = GetEnvironmentStringsW();
  for (std::wstring_view entry = own; !entry.empty(); entry = entry.data() + entry.size() + 1) {
    if (!variables.contains(Path(entry.substr(0, entry.find(L'=', 1))).string()))
      block.append(entry).push_back(L'\0');
  }
  FreeEnvironmentStringsW(own);
  return block;
}

}  // namespace

Child::Child(const std::vector<std::string>& command,
             const std::map<std::string, std::string>& variables) {
  HANDLE reading = nullptr;
  HANDLE writing = nullptr;
  if (!CreatePipe(&reading, &writing, nullptr, 0))
    throw failure("cannot create a pipe: " + last_error_text());
  SetHandleInformation(writing, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  STARTUPINFOW start{.cb = sizeof start,
                     .dwFlags = STARTF_USESTDHANDLES,
                     .hStdOutput = writing,
                     .hStdError = writing};
  PROCESS_INFORMATION process{};
  const bool started = CreateProcessW(
      nullptr, command_line(command).data(), nullptr, nullptr, TRUE, CREATE_UNICODE_ENVIRONMENT,
      environment_with(variables).data(), nullptr, &start, &process);
  const std::string reason = last_error_text();
  CloseHandle(writing);
  if (!started) {
    CloseHandle(reading);
    throw failure(fmt::format("cannot start '{}': {}", command.at(0), reason));
  }
  CloseHandle(process.hThread);
  id_ = to_number(process.hProcess);
  pipe_ = to_number(reading);
}

Child::~Child() {
  kill();
  WaitForSingleObject(to_handle(id_), INFINITE);
  CloseHandle(to_handle(id_));
  if (pipe_ != -1) CloseHandle(to_handle(pipe_));
}

// A pipe without a name cannot be waited for.
bool Child::receive(double seconds) {
  const Stopwatch clock;
  for (DWORD count = 0; PeekNamedPipe(to_handle(pipe_), nullptr, 0, nullptr, &count, nullptr);
       Sleep(2)) {
    std::array<char, 4096> piece{};
    if (count > 0 && ReadFile(to_handle(pipe_), piece.data(), piece.size(), &count, nullptr)) {
      unread_.append(piece.data(), count);
      return true;
    }
    if (clock.seconds() >= seconds) return false;
  }
  CloseHandle(to_handle(std::exchange(pipe_, -1)));
  return true;
}

std::optional<Child::End> Child::end() {
  DWORD status = 0;
  if (!end_ && WaitForSingleObject(to_handle(id_), 0) == WAIT_OBJECT_0 &&
      GetExitCodeProcess(to_handle(id_), &status))
    end_ = End{static_cast<int>(status)};
  return end_;
}

void Child::kill() {
  if (!end()) TerminateProcess(to_handle(id_), 1);
}

bool Child::End::was_killed() const { return static_cast<DWORD>(status) == STATUS_NO_MEMORY; }

std::string Child::End::describe() const { return fmt::format("status {}", status); }

bool has_loaded_library(const std::string& name) {
  return GetModuleHandleA(name.c_str()) != nullptr;
}

// Windows neither kills a process for want of memory nor ends it with its parent.
void become_expendable() {}

}  // namespace hone
