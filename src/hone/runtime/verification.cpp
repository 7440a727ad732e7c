#include "hone/runtime/verification.hpp"

#include <fmt/ranges.h>

#include "hone/base/names.hpp"

namespace hone {
namespace {

using Status = Verification::Status;
using Evidence = Verification::Evidence;

constexpr Named<Status> kStatuses[] = {{"unverified", Status::Unverified},
                                       {"verified", Status::Verified},
                                       {"failed", Status::Failed},
                                       {"warning", Status::Unverified}};  // stored by Hone 0.1

constexpr Named<Evidence> kEvidence[] = {{"none", Evidence::None},
                                         {"seeded inputs", Evidence::SeededInputs},
                                         {"samples", Evidence::Samples},
                                         {"emulation", Evidence::Emulation}};

constexpr std::pair<const char*, std::optional<double> Budget::*> kLimits[] = {
    {"max_drop", &Budget::max_drop},
    {"min_cosine", &Budget::min_cosine},
    {"max_error", &Budget::max_error}};

}  // namespace

void Verification::revoke(const std::string& why) {
  if (!verified()) return;
  status = Status::Unverified;
  reason = why;
}

std::string to_string(Verification::Status status) { return name_of(kStatuses, status); }

Json to_json(const Verification& v) {
  Json json = {{"status", to_string(v.status)}};
  const auto put = [&](const char* key, bool is_set, const Json& value) {
    if (is_set) json[key] = value;
  };
  const auto put_filled = [&](const char* key, const auto& value) {
    put(key, !value.empty(), value);
  };
  std::vector<std::string> shapes;
  for (const std::vector<Shape>& run : v.shapes) {
    std::vector<std::string> texts;
    for (const Shape& shape : run) texts.push_back(to_string(shape));
    shapes.push_back(fmt::format("{}", fmt::join(texts, " ")));
  }
  put_filled("reason", v.reason);
  put("timing_only", v.timing_only, true);
  put_filled("limits", v.limits);
  if (v.tolerance) json["tolerance"] = to_string(*v.tolerance);
  put_filled("deciding_task", v.deciding_task);
  for (const auto& [key, limit] : kLimits)
    put(key, (v.budget.*limit).has_value(), or_null(v.budget.*limit));
  put_filled("backend", v.backend);
  put_filled("device", v.device);
  put("evidence", v.evidence != Evidence::None, name_of(kEvidence, v.evidence));
  put_filled("data", v.data);
  put("samples", v.samples > 0, v.samples);
  put_filled("shapes", shapes);
  if (v.held_out) {
    json["held_out"] = *v.held_out;
    json["stray_samples"] = v.strays > 0 ? Json(v.strays) : Json();
    json["uncertainty"] = v.uncertainty.empty() ? Json() : Json(v.uncertainty);
  }
  put_filled("approximations", v.approximations);
  return json;
}

Verification verification_from_json(const Json& json) {
  const auto has = [&](const char* key) { return !json.value(key, Json()).is_null(); };
  const auto text = [&](const char* key) { return has(key) ? json[key].get<std::string>() : ""; };
  const auto count = [&](const char* key) {
    return has(key) && json[key].is_number_unsigned() ? json[key].get<size_t>() : 0;
  };
  Verification v{
      .status = parse_name(kStatuses, json.value("status", "unverified"), "status"),
      .reason = text("reason"),
      // Hone 0.1 stored this in the reason alone.
      .timing_only = json.value("timing_only", text("reason").starts_with("timing only")),
      .evidence = parse_name(kEvidence, json.value("evidence", "none"), "kind of evidence"),
      .data = text("data"),
      .samples = count("samples"),
      .strays = count("stray_samples"),
      .deciding_task = text("deciding_task"),
      .limits = text("limits"),
      .uncertainty = text("uncertainty"),
      .backend = text("backend"),
      .device = text("device"),
      .approximations = json.value("approximations", std::vector<std::string>())};
  if (has("held_out")) v.held_out = json["held_out"].get<bool>();
  if (has("tolerance")) v.tolerance = parse_precision(text("tolerance"));
  for (const auto& [key, limit] : kLimits) {
    if (has(key)) v.budget.*limit = json[key].get<double>();
  }
  for (const std::string& run : json.value("shapes", std::vector<std::string>())) {
    std::vector<Shape>& shapes = v.shapes.emplace_back();
    for (const std::string_view shape : split(run, " ")) shapes.push_back(parse_shape(shape));
  }
  return v;
}

}  // namespace hone
