#pragma once

#include "hone/base/platform.hpp"
#include "hone/report/report.hpp"

namespace hone {

/// Throws unless the path ends in .json, .md, .csv or .html, can be written, and holds no other
/// of Hone's documents.
void check_report_path(const Path& path);
/// In the view that the path's ending names.
void save_report(const Report& report, const Path& path);
/// In every view, each with its ending after `stem`.
void save_all_views(const Report& report, const Path& stem);
/// From JSON.
Report read_report(const Path& path);

}  // namespace hone
