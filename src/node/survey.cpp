#include "node/survey.h"

#include <malloc.h>
#include <sys/stat.h>

#include <ranges>

#include "image/built_in.h"
#include "model/template.h"
#include "snapshot/garbage.h"
#include "volume/folder.h"

namespace paddock::node {
namespace {

using model::Removal;
using model::StorageKind;

// Other installations, and other releases, share the cache.
constexpr auto kStaleAfter = std::chrono::days(7);
constexpr std::size_t kSparePinsKept = 16;

// Files with several names count only if `with_linked`, as removing one of the names frees nothing.
std::uint64_t bytes_in(const fs::path& folder, bool with_linked = true) {
  std::uint64_t bytes = 0;
  std::error_code gone;
  for (fs::recursive_directory_iterator file(folder, gone), end; !gone && file != end; file.increment(gone)) {
    struct stat status{};
    if (::lstat(file->path().c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
        (with_linked || status.st_nlink == 1))
      bytes += status.st_blocks * std::uint64_t{512};
  }
  return bytes;
}

void survey_pins(const Pins& pins, const blob::Holds::Collection& collection,
                 const std::set<std::string>& needed, Removal removal, model::StorageSurvey& survey) {
  for (const std::string& name : pins.names()) {
    const std::uint64_t bytes = bytes_in(pins.folder() / name, false);
    survey.use[StorageKind::pinned_templates].add(bytes);
    if (needed.contains(name)) continue;
    const fs::path doomed = pins.new_draft();
    collection.unless_held(name, [&] {
      survey.reclaimable.push_back({StorageKind::pinned_templates, name, bytes});
      std::error_code gone;
      if (removal != Removal::nothing) fs::rename(pins.folder() / name, doomed, gone);
    });
    fs::remove_all(doomed);
  }
}

// Those that were last used.
void keep_spare_pins(const Pins& pins, const std::vector<model::Needs>& needs,
                     std::set<std::string>& needed) {
  std::multimap<fs::file_time_type, std::string, std::greater<>> by_last_use;
  for (const model::Needs& need : needs) {
    if (!need.spare_pin || needed.contains(*need.spare_pin)) continue;
    std::error_code absent;
    const fs::file_time_type used_at = fs::last_write_time(pins.folder() / *need.spare_pin, absent);
    if (!absent) by_last_use.emplace(used_at, *need.spare_pin);
  }
  for (const auto& [time, name] : by_last_use | std::views::take(kSparePinsKept)) needed.insert(name);
}

// A tenant's template as it has booted does not outlast the template.
void remove_orphans(const fs::path& cache) {
  for (const fs::path& entry : cache_entries(cache)) {
    const std::optional<std::string> owner = sys::read_file_if_exists(entry / kBootOwnerFile);
    std::error_code unknown;
    if (owner && !entry.has_extension() && !fs::exists(*owner, unknown) && !unknown)
      image::Cache::remove(entry);
  }
}

void survey_cache(const fs::path& cache, const std::set<std::string>& needed, Removal removal,
                  model::StorageSurvey& survey) {
  std::set<fs::path> built_in;
  for (const std::string_view name : model::kBuiltInTemplates)
    built_in.insert(image::find_built_in(cache, name).value_or(image::Image()).folder);
  for (const fs::path& entry : cache_entries(cache)) {
    const std::uint64_t bytes = bytes_in(entry);
    survey.use[StorageKind::cache].add(bytes);
    std::error_code gone;
    const bool is_stale = fs::last_write_time(entry, gone) < fs::file_time_type::clock::now() - kStaleAfter;
    if (!is_stale || built_in.contains(entry) || needed.contains(pin_name_of_entry(entry).value_or("")))
      continue;
    survey.reclaimable.push_back({StorageKind::cache, entry.lexically_relative(cache), bytes});
    if (removal == Removal::everything) image::Cache::remove(entry);
  }
}

}  // namespace

model::StorageSurvey survey_storage(Storage& storage, const blob::Holds::Collection& collection,
                                    const std::vector<model::Needs>& needs,
                                    const std::set<std::string>& kept_machines, Removal removal) {
  model::StorageSurvey survey{.disks_share_blocks = storage.disks_share_blocks};
  const auto [kept, garbage] =
      snapshot::sweep(storage.repository, collection, needs, removal != Removal::nothing);
  survey.use[StorageKind::snapshots] = {kept.count + garbage.count, kept.bytes + garbage.bytes};
  if (garbage.count > 0)
    survey.reclaimable.push_back(
        {StorageKind::snapshots, fmt::format("{} unused chunks", garbage.count), garbage.bytes});

  std::set<std::string> needed_pins;
  for (const model::Needs& need : needs) needed_pins.insert(need.pins.begin(), need.pins.end());
  if (removal == Removal::garbage) keep_spare_pins(storage.pins, needs, needed_pins);
  survey_pins(storage.pins, collection, needed_pins, removal, survey);
  if (removal != Removal::nothing) remove_orphans(storage.host.settings.cache_folder);
  // This follows all work on snapshots, whose threads would each keep their buffers.
  static_cast<void>(::malloc_trim(0));
  if (removal == Removal::garbage) return survey;

  const Settings& settings = storage.host.settings;
  survey_cache(settings.cache_folder, needed_pins, removal, survey);
  for (const fs::path& folder : fs::directory_iterator(settings.machines_folder)) {
    const std::string machine_id = folder.filename();
    const std::uint64_t bytes = survey.machine_bytes[machine_id] = bytes_in(folder);
    const bool is_kept = kept_machines.contains(machine_id);
    survey.use[is_kept ? StorageKind::kept_disks : StorageKind::disks].add(bytes);
    if (is_kept) survey.reclaimable.push_back({StorageKind::kept_disks, machine_id, bytes});
  }
  std::error_code none;
  for (const fs::path& folder : fs::directory_iterator(settings.volumes_folder, none))
    survey.use[StorageKind::volumes].add(volume::Folder{folder}.used_bytes());
  survey.free_bytes = fs::space(settings.blobs_folder.parent_path()).available;
  return survey;
}

}  // namespace paddock::node
