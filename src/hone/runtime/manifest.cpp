#include "hone/runtime/manifest.hpp"

#include <fmt/format.h>

#include "hone/base/names.hpp"
#include "hone/data/preprocess/source.hpp"

namespace hone {
namespace {

constexpr std::string_view kFormat = "hone-manifest";
constexpr int kVersion = 1;
constexpr Named<Domain::Kind> kDomains[] = {{"normal", Domain::Kind::Normal},
                                            {"uniform", Domain::Kind::Uniform},
                                            {"whole", Domain::Kind::Whole},
                                            {"mask", Domain::Kind::Mask}};
constexpr Named<Verbosity> kVerbosities[] = {
    {"none", Verbosity::None},
    {"layer-names", Verbosity::LayerNames},
    {"layer_names_only", Verbosity::LayerNames},  // trtexec's
    {"detailed", Verbosity::Detailed}};

Json write_specs(const std::vector<TensorSpec>& specs, const Domains& domains) {
  Json list = Json::array();
  for (const TensorSpec& spec : specs) {
    Json shape = spec.dims ? Json::array() : Json();
    for (const Dim& dim : spec.dims.value_or(Dims()))
      shape.push_back(dim.name.empty() ? Json(dim.size) : Json(dim.name));
    list.push_back({{"name", spec.name}, {"type", to_string(spec.type)}, {"shape", shape}});
    if (const auto found = domains.find(spec.name); found != domains.end()) {
      const Domain& domain = found->second;
      list.back()["values"] = {
          {"kind", name_of(kDomains, domain.kind)}, {"low", domain.low}, {"high", domain.high}};
    }
  }
  return list;
}

std::vector<TensorSpec> read_specs(const Json& list, Domains& domains) {
  std::vector<TensorSpec> specs;
  for (const Json& item : list) {
    TensorSpec spec{item.at("name"), parse_dtype(item.at("type").get<std::string>())};
    Dims dims;
    for (const Json& dim : item.at("shape"))
      dims.push_back(dim.is_string() ? Dim{.name = dim} : Dim{.size = dim});
    if (!item.at("shape").is_null()) spec.dims = dims;
    if (item.contains("values")) {
      const Json& values = item["values"];
      domains[spec.name] = {
          parse_name(kDomains, values.at("kind").get<std::string>(), "kind of values"),
          values.at("low"), values.at("high")};
    }
    specs.push_back(spec);
  }
  return specs;
}

Error damaged(const std::string& source, const std::string& how) {
  return bad_input(fmt::format("the manifest '{}' is damaged: {}", source, how),
                   "restore it, or build the engine again");
}

// Reading a fraction or a huge number as a size or a count is undefined.
void check_whole_numbers(const Json& json, const std::string& source) {
  if (json.is_number_float())
    throw damaged(source, fmt::format("{} is no whole number", json.dump()));
  for (auto item = json.begin(); json.is_structured() && item != json.end(); ++item) {
    if (!json.is_object() || !is_one_of(item.key(), {"values", "effort"}))
      check_whole_numbers(*item, source);
  }
}

BuildOptions read_options(const Json& json, const std::string& source) {
  BuildOptions options{.tf32 = json.at("tf32"),
                       .hardware_compatible = json.at("hardware_compatible"),
                       .version_compatible = json.at("version_compatible"),
                       .targets = json.at("targets"),
                       .approximate = json.value("approximate", false),
                       .verbosity = parse_verbosity(json.value("profiling_verbosity", "detailed"))};
  if (const Json effort = json.value("effort", Json()); !effort.is_null()) {
    if (!effort.is_number_unsigned() || effort.get<uint64_t>() > 3) {
      throw damaged(source, fmt::format("its effort is {}, not a whole number from 0 to 3",
                                        to_text(effort, -1)));
    }
    options.effort = effort.get<int>();
  }
  if (!json.at("workspace").is_null()) options.workspace = json["workspace"].get<uint64_t>();
  if (!json.at("optimization_level").is_null())
    options.optimization_level = json["optimization_level"].get<int>();
  options.profiles = profiles_from_json(json.at("profiles"));
  return options;
}

}  // namespace

std::string to_string(Verbosity verbosity) { return name_of(kVerbosities, verbosity); }

Verbosity parse_verbosity(std::string_view name) {
  return parse_name(kVerbosities, name, "profiling verbosity");
}

Json to_json(const std::vector<Profile>& profiles) {
  Json json = Json::array();
  for (const Profile& profile : profiles) {
    Json& item = json.emplace_back(Json::object());
    for (const auto& [name, range] : profile)
      item[name] = {{"min", range.min}, {"opt", range.opt}, {"max", range.max}};
  }
  return json;
}

std::vector<Profile> profiles_from_json(const Json& json) {
  std::vector<Profile> profiles;
  for (const Json& item : json) {
    Profile& profile = profiles.emplace_back();
    for (const auto& [name, range] : item.items())
      profile[name] = {range.at("min"), range.at("opt"), range.at("max")};
  }
  return profiles;
}

Json to_json(const BuildOptions& options) {
  return {{"profiles", to_json(options.profiles)},
          {"workspace", or_null(options.workspace)},
          {"optimization_level", or_null(options.optimization_level)},
          {"tf32", options.tf32},
          {"hardware_compatible", options.hardware_compatible},
          {"version_compatible", options.version_compatible},
          {"targets", options.targets},
          {"effort", or_null(options.effort)},
          {"approximate", options.approximate},
          {"profiling_verbosity", to_string(options.verbosity)}};
}

Json to_json(const Manifest& manifest) {
  Json json = new_document(kFormat, kVersion);
  json["hone_version"] = manifest.hone_version;
  json["created"] = manifest.created;
  json["build_seconds"] = manifest.build_seconds;
  json["model"] = {{"name", manifest.model_name}, {"hash", manifest.model_hash}};
  json["backend"] = {{"name", manifest.backend},
                     {"version", manifest.backend_version},
                     {"device", manifest.device}};
  json["precision"] = to_string(manifest.precision);
  json["options"] = to_json(manifest.options);
  if (!manifest.usual_profiles.empty()) json["usual_profiles"] = to_json(manifest.usual_profiles);
  json["inputs"] = write_specs(manifest.inputs, manifest.domains);
  json["outputs"] = write_specs(manifest.outputs, {});
  json["engine"] = {{"size", manifest.engine_size},
                    {"hash", manifest.engine_hash},
                    {"cache_key", manifest.cache_key}};
  json["results"] = to_sections(manifest.findings, manifest.verification, manifest.folds);
  json["recipe"] = manifest.recipe;
  if (!manifest.folds.empty()) json["folded_preprocessing"] = to_json(manifest.folds);
  if (manifest.preprocess) json["preprocess"] = to_json(*manifest.preprocess);
  if (!manifest.guards.empty()) json["guards"] = to_json(manifest.guards);
  if (manifest.anonymized) json["anonymized"] = true;
  for (const PluginFile& file : manifest.plugins) {
    json["plugins"].push_back(
        {{"name", file.name}, {"hash", file.hash}, {"operators", file.operators}});
  }
  return json;
}

Manifest parse_manifest(std::string_view text, const std::string& source) {
  const Json json = parse_document(text, kFormat, kVersion, source);
  try {
    for (const char* key : {"options", "inputs", "outputs", "engine"})
      check_whole_numbers(json.at(key), source);
    Manifest manifest{.hone_version = json.at("hone_version"),
                      .created = json.at("created"),
                      .build_seconds = json.at("build_seconds"),
                      .model_name = json.at("model").at("name"),
                      .model_hash = json.at("model").at("hash"),
                      .backend = json.at("backend").at("name"),
                      .backend_version = json.at("backend").at("version"),
                      .device = json.at("backend").at("device"),
                      .precision = parse_precision(json.at("precision").get<std::string>()),
                      .options = read_options(json.at("options"), source),
                      .engine_size = json.at("engine").at("size"),
                      .engine_hash = json.at("engine").at("hash"),
                      .cache_key = json.at("engine").at("cache_key")};
    manifest.usual_profiles = profiles_from_json(json.value("usual_profiles", Json::array()));
    manifest.inputs = read_specs(json.at("inputs"), manifest.domains);
    manifest.outputs = read_specs(json.at("outputs"), manifest.domains);
    const Json& results = json.at("results");
    manifest.findings = findings_from_sections(results);
    manifest.verification = verification_from_json(results.value("verification", Json::object()));
    if (json.contains("preprocess")) manifest.preprocess = preprocess_from_json(json["preprocess"]);
    const Json guards = json.value("guards", Json::array());
    check_whole_numbers(guards, source);
    manifest.guards = guards_from_json(guards);
    manifest.recipe = json.at("recipe");
    manifest.anonymized = json.value("anonymized", false);
    for (const Json& file : json.value("plugins", Json::array()))
      manifest.plugins.push_back({file.at("name"), file.at("hash"), file.at("operators")});
    manifest.folds = folds_from_json(json.value("folded_preprocessing", Json::array()),
                                     manifest.inputs, fmt::format("'{}'", source));
    return manifest;
  } catch (const Json::exception& error) {
    throw damaged(source, error.what());
  }
}

}  // namespace hone
