#pragma once

#include <stdexcept>
#include <string>

namespace hone {

enum class ErrorCode {
  Failed,       ///< Something broke that the user's input did not cause.
  BadInput,     ///< A file, shape or option is wrong.
  Unsupported,  ///< The back end lacks an operator or a feature.
  Unavailable,  ///< A back end, provider, library or GPU is missing.
  Inaccurate,   ///< A result missed its tolerance or budget.
  OverLimit,    ///< A result missed a limit on speed or memory, or fell behind its baseline.
  Interrupted,  ///< The user or a scheduler asked the process to stop.
};

struct ErrorDetail {
  std::string node;  ///< Empty unless one node is to blame.
  std::string cause;
  std::string fix;
};

/// The only exception that Hone throws on purpose.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, ErrorDetail detail);

  ErrorCode code() const { return code_; }
  const ErrorDetail& detail() const { return detail_; }
  /// The node and the cause, without the fix.
  std::string summary() const;

 private:
  ErrorCode code_;
  ErrorDetail detail_;
};

Error bad_input(std::string cause, std::string fix);
Error failure(std::string cause, std::string fix = "");

/// The exception that is being handled, as an Error. Call it in a catch block.
Error current_error();

/// Guards an invariant of ours; bad input must never reach one.
void ensure(bool holds, const char* what);

}  // namespace hone
