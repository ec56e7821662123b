#include "node/pins.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "image/built_in.h"
#include "model/template.h"
#include "sys/extents.h"
#include "sys/ids.h"

namespace paddock::node {
namespace {

constexpr const char* kPinDraftSuffix = ".draft";

bool on_one_filesystem(const fs::path& a, const fs::path& b) {
  struct stat first{};
  struct stat second{};
  return ::stat(a.c_str(), &first) == 0 && ::stat(b.c_str(), &second) == 0 && first.st_dev == second.st_dev;
}

std::vector<fs::path> list_if_exists(const fs::path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), {}};
}

}  // namespace

std::string pin_name_of(const image::Image& image) {
  return std::string(model::kImagePinPrefix) + image.manifest.id;
}

std::optional<std::string> pin_name_of_entry(const fs::path& folder) {
  if (folder.has_extension()) return std::nullopt;
  if (const auto id = sys::read_file_if_exists(folder / kBootIdFile)) return "boot-" + *id;
  const std::optional<image::Image> image = image::open_image(folder);
  return image ? std::optional(pin_name_of(*image)) : std::nullopt;
}

std::vector<fs::path> cache_entries(const fs::path& cache_folder) {
  std::vector<fs::path> entries;
  for (const char* kind : {image::kImagesFolder, kBootSnapshotsFolder}) {
    for (fs::path& entry : list_if_exists(cache_folder / kind)) {
      if (entry.filename() != "locks" && fs::is_directory(entry)) entries.push_back(std::move(entry));
    }
  }
  return entries;
}

void link_or_copy(const fs::path& from, const fs::path& to) {
  if (fs::is_directory(from)) {
    fs::create_directory(to);
    for (const fs::path& inside : fs::directory_iterator(from)) link_or_copy(inside, to / inside.filename());
  } else if (::link(from.c_str(), to.c_str()) != 0) {
    sys::copy_with_room(sys::open_file(from, O_RDONLY), sys::open_file(to, O_WRONLY | O_CREAT));
    fs::permissions(to, fs::status(from).permissions());
  }
}

Pins::Pins(fs::path folder, fs::path cache_folder)
    : folder_(std::move(folder)), cache_folder_(std::move(cache_folder)) {
  sys::make_private_directory(folder_);
  for (const fs::path& entry : list_if_exists(folder_)) {
    if (entry.extension() == kPinDraftSuffix) fs::remove_all(entry);
  }
}

void Pins::pin(const model::Origin& origin, blob::Holds::Hold& hold, bool may_copy) const {
  for (const auto& name : {origin.image, origin.boot}) {
    if (!name) continue;
    hold.add(*name);
    const fs::path source = locate(name);
    if (source.parent_path() == folder_) continue;
    if (!may_copy && !on_one_filesystem(source, folder_.parent_path())) continue;
    const sys::TemporaryFolder draft(new_draft());
    link_or_copy(source, draft.path());
    // The cache may have been cleared meanwhile, or the entry made anew.
    if (pin_name_of_entry(source) != name)
      throw Error(ErrorKind::unavailable, "the cache changed while {} was being pinned", *name);
    publish(draft.path(), *name);
  }
}

fs::path Pins::locate(const std::optional<std::string>& name) const {
  if (name && fs::exists(folder_ / *name)) return folder_ / *name;
  for (const fs::path& entry : cache_entries(cache_folder_)) {
    if (name && pin_name_of_entry(entry) == name) return entry;
  }
  throw Error(ErrorKind::failed_precondition, "the sandbox's template ({}) is neither in {} nor in the cache",
              name.value_or("unknown"), folder_.native())
      .with("reason", "template_missing");
}

image::Image Pins::open_image(const std::optional<std::string>& name) const {
  const fs::path folder = locate(name);
  std::optional<image::Image> image = image::open_image(folder);
  if (image) return std::move(*image);
  throw Error(ErrorKind::failed_precondition,
              "the template in {} is damaged, or of another release of Paddock", folder.native());
}

fs::path Pins::new_draft() const { return folder_ / (sys::random_hex(8) + kPinDraftSuffix); }

void Pins::publish(const fs::path& draft, const std::string& name) const {
  sys::sync_tree(draft);
  if (::rename(draft.c_str(), (folder_ / name).c_str()) != 0 && errno != ENOTEMPTY && errno != EEXIST)
    sys::check(-1, "pin {}", name);
  sys::sync_path(folder_);
  sys::sync_path(folder_.parent_path());
}

std::vector<std::string> Pins::names() const {
  std::vector<std::string> names;
  for (const fs::path& entry : list_if_exists(folder_)) {
    if (entry.extension() != kPinDraftSuffix) names.push_back(entry.filename());
  }
  return names;
}

}  // namespace paddock::node
