#include "hone/report/report.hpp"

#include "hone/base/names.hpp"

namespace hone {

Json to_json(const Report& report) {
  Json json = new_document("hone-report", 1);
  json["command"] = report.command;
  json.update(report.sections);
  if (report.miss) json["error"] = to_json(*report.miss);
  return json;
}

Json to_json(const Error& error) {
  constexpr Named<ErrorCode> kCodes[] = {{"failed", ErrorCode::Failed},
                                         {"bad_input", ErrorCode::BadInput},
                                         {"unsupported", ErrorCode::Unsupported},
                                         {"unavailable", ErrorCode::Unavailable},
                                         {"inaccurate", ErrorCode::Inaccurate}};
  const ErrorDetail& detail = error.detail();
  return {{"code", name_of(kCodes, error.code())},
          {"node", detail.node.empty() ? Json() : Json(detail.node)},
          {"cause", detail.cause},
          {"fix", detail.fix}};
}

}  // namespace hone
