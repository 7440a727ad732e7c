#include "hone/base/error.hpp"

#include <filesystem>
#include <utility>

namespace hone {
namespace {

std::string summarize(const ErrorDetail& detail) {
  return detail.node.empty() ? detail.cause : "node '" + detail.node + "': " + detail.cause;
}

}  // namespace

Error::Error(ErrorCode code, ErrorDetail detail)
    : std::runtime_error(summarize(detail) + (detail.fix.empty() ? "" : "\n  fix: " + detail.fix)),
      code_(code),
      detail_(std::move(detail)) {}

std::string Error::summary() const { return summarize(detail_); }

Error bad_input(std::string cause, std::string fix) {
  return {ErrorCode::BadInput, {.cause = std::move(cause), .fix = std::move(fix)}};
}

Error failure(std::string cause, std::string fix) {
  return {ErrorCode::Failed, {.cause = std::move(cause), .fix = std::move(fix)}};
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::filesystem::filesystem_error& error) {
    return bad_input("cannot use '" + error.path1().string() + "': " + error.code().message(),
                     "check the path and its permissions");
  } catch (const std::bad_alloc&) {
    return failure("out of memory", "use smaller shapes, or a machine with more memory");
  } catch (const std::exception& error) {
    return failure(error.what(), "report this as a bug in Hone");
  }
}

void ensure(bool holds, const char* what) {
  if (!holds) throw failure(std::string("internal error: ") + what, "report this as a bug in Hone");
}

}  // namespace hone
