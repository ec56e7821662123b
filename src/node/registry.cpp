#include "node/registry.h"

#include <sys/stat.h>

#include <ranges>

#include "node/skopeo.h"
#include "sys/crypto.h"
#include "sys/ids.h"

namespace paddock::node {
namespace {

constexpr Duration kPullPatience = 6h;
constexpr Duration kStalledPullPatience = 5min;
constexpr Duration kPullCheckInterval = 100ms;
constexpr Duration kPullReportInterval = 500ms;
constexpr std::size_t kMaxPulledBlobs = 1024;
constexpr std::uint64_t kMaxPulledConfig = 8 * kMiB;
// For what skopeo writes beside the blobs: the manifest, and a note of its format.
constexpr std::uint64_t kPullOverhead = 5 * kMiB;
constexpr std::size_t kPullSpareFiles = 32;

struct OciPlatform {
  std::string os;
  std::string architecture;
  std::string variant;

  bool is_ours() const { return os == "linux" && architecture == "amd64"; }
  std::string text() const { return os + "/" + architecture; }
};
BOOST_DESCRIBE_STRUCT(OciPlatform, (), (os, architecture, variant))

struct OciDescriptor {
  std::string digest;
  std::uint64_t size = 0;
  OciPlatform platform;
};
BOOST_DESCRIBE_STRUCT(OciDescriptor, (), (digest, size, platform))

// An image's manifest, or an index of them. Docker's have the same fields.
struct OciListing {
  std::optional<std::vector<OciDescriptor>> manifests;
  std::optional<OciDescriptor> config;
  std::vector<OciDescriptor> layers;
};
BOOST_DESCRIBE_STRUCT(OciListing, (), (manifests, config, layers))

using BlobSizes = std::map<std::string, std::uint64_t>;  // By digest.

Error damaged_pull(const Skopeo& skopeo, std::string_view cause) {
  return skopeo.failure(ErrorKind::invalid, "image_damaged", cause);
}

Error foreign_pull(const Skopeo& skopeo, std::string_view platforms) {
  return skopeo.failure(ErrorKind::invalid, "wrong_platform",
                        "it has no variant for linux/amd64, only " + sys::quote(platforms));
}

template <class Document>
Document decode_pulled(const Skopeo& skopeo, std::string_view text, std::string_view what) {
  try {
    return sys::decode<Document>(text);
  } catch (const Error& error) {
    throw damaged_pull(skopeo, fmt::format("its {} is malformed: {}", what, error.what()));
  }
}

// A variant beyond the first asks for instructions that an emulated CPU may lack.
std::string choose_variant(const Skopeo& skopeo, const std::vector<OciDescriptor>& manifests) {
  const OciDescriptor* best = nullptr;
  std::string others;
  for (const OciDescriptor& entry : manifests) {
    others += (others.empty() ? "" : ", ") + entry.platform.text();
    if (entry.platform.is_ours() && (!best || entry.platform.variant < best->platform.variant)) best = &entry;
  }
  if (!best) throw foreign_pull(skopeo, others);
  return best->digest;
}

BlobSizes blobs_to_pull(const Skopeo& skopeo, OciListing manifest) {
  if (!manifest.config || manifest.manifests)
    throw damaged_pull(skopeo, "its manifest is neither OCI's nor Docker's of version 2");
  if (manifest.layers.size() >= kMaxPulledBlobs || manifest.config->size > kMaxPulledConfig)
    throw skopeo.failure(ErrorKind::too_large, "image_too_large", "it has too many layers or settings");
  manifest.layers.push_back(*manifest.config);
  BlobSizes blobs;
  for (const OciDescriptor& blob : manifest.layers) {
    if (!model::is_digest(blob.digest) || blob.size > kGiB * kMiB ||
        blobs.emplace(blob.digest, blob.size).first->second != blob.size)
      throw damaged_pull(skopeo, "its manifest has a wrong digest or size for " + sys::quote(blob.digest));
  }
  return blobs;
}

std::string pull_progress(const Skopeo& skopeo, std::uint64_t bytes, std::uint64_t total) {
  return fmt::format("pulling {} ({} of {} MiB)", skopeo.image().text(), std::min(bytes, total) / kMiB,
                     (total + kMiB - 1) / kMiB);
}

// Counts no further than `max_files` and one.
std::pair<std::uint64_t, std::size_t> bytes_and_files_in(const fs::path& folder, std::size_t max_files) {
  std::uint64_t bytes = 0;
  std::size_t files = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    struct stat status{};
    if (::lstat(entry.path().c_str(), &status) == 0) bytes += status.st_size;  // It may have been renamed.
    if (++files > max_files) break;
  }
  return {bytes, files};
}

// Ends only by throwing. The jail bounds each file, and this bounds their sum.
Task<> watch_pull(sys::Workers& workers, const Skopeo& skopeo, fs::path folder, std::uint64_t total,
                  std::size_t max_files, const model::Report& report) {
  std::uint64_t before = 0;
  Deadline stalled_at = after(kStalledPullPatience);
  for (Deadline report_at = after(kPullReportInterval);;) {
    co_await sys::sleep_until(after(kPullCheckInterval));
    const auto [bytes, files] = co_await workers.run([&] {
      sys::require_room(sys::open_file(folder, O_RDONLY), 0);
      return bytes_and_files_in(folder, max_files);
    });
    if (bytes > total + kPullOverhead || files > max_files)
      throw skopeo.failure(ErrorKind::too_large, "image_too_large",
                           "the registry sent more than it announced");
    if (std::exchange(before, bytes) != bytes) {
      stalled_at = after(kStalledPullPatience);
      if (Clock::now() < report_at) continue;
      report(pull_progress(skopeo, bytes, total));
      report_at = after(kPullReportInterval);
    } else if (Clock::now() > stalled_at) {
      throw skopeo.failure(ErrorKind::timed_out, "registry_timed_out", "the registry stopped sending");
    }
  }
}

// skopeo has checked the blob too, but it reads hostile bytes, and caches go by these digests.
void adopt_blob(const Skopeo& skopeo, const fs::path& from, const fs::path& to, std::uint64_t size) {
  const std::string digest = to.filename();
  if (!fs::is_regular_file(fs::symlink_status(from)) || fs::file_size(from) != size)
    throw damaged_pull(skopeo, digest + " is missing, or is not of the size that the manifest gives");
  const sys::Fd file = sys::open_file(from, O_RDONLY | O_NOFOLLOW);
  sys::Sha256 hash;
  std::string buffer(kMiB, '\0');
  while (const std::size_t count = sys::try_read(file.get(), buffer).value_or(0)) {
    sys::throw_if_cancelled();
    hash.add(std::string_view(buffer).substr(0, count));
  }
  if ("sha256:" + hash.finish_hex() != digest) throw damaged_pull(skopeo, digest + " has other content");
  // A later jail may get this one's uid.
  sys::check(::fchown(file.get(), ::geteuid(), ::getegid()), "take over {}", digest);
  sys::check(::fchmod(file.get(), 0444), "protect {}", digest);
  fs::rename(from, to);
}

Task<> remove_pull_folder(sys::Workers& workers, fs::path folder) {
  co_await workers.run([&] {
    std::error_code ignored;  // It goes with the build's folder anyway.
    fs::remove_all(folder, ignored);
  });
}

Task<> fetch_blobs(Host& host, Skopeo& skopeo, ImageReference image, const BlobSizes& blobs,
                   std::uint64_t total, fs::path draft, const model::Report& report) {
  co_await host.workers.run([&] {
    sys::make_private_directory(draft);
    sys::require_room(sys::open_file(draft, O_RDONLY), total);
  });
  const std::uint64_t largest = std::ranges::max(blobs | std::views::values);
  co_await sys::race(skopeo.copy(image, draft, largest + kPullOverhead, after(kPullPatience)),
                     watch_pull(host.workers, skopeo, draft, total, blobs.size() + kPullSpareFiles, report));
  for (const auto& blob : blobs) {
    const fs::path from = draft / blob.first.substr(blob.first.find(':') + 1);
    co_await host.workers.run(
        [&] { adopt_blob(skopeo, from, draft.parent_path() / blob.first, blob.second); });
  }
}

}  // namespace

Task<std::string> look_up_image(Host& host, egress::Gateways& gateways, RegistryVisit visit) {
  Skopeo skopeo(host, gateways, visit);
  const std::string manifest = co_await skopeo.read_manifest(skopeo.image());
  co_return "sha256:" + sys::sha256_hex(manifest);
}

Task<std::string> pull_image(Host& host, egress::Gateways& gateways, RegistryVisit visit, std::string digest,
                             std::uint64_t max_bytes, const model::Report& report) {
  Skopeo skopeo(host, gateways, visit);
  ImageReference image = skopeo.image().at(std::move(digest));
  std::string manifest = co_await skopeo.read_manifest(image);
  auto listing = decode_pulled<OciListing>(skopeo, manifest, "manifest");
  if (listing.manifests) {
    image = image.at(choose_variant(skopeo, *listing.manifests));
    manifest = co_await skopeo.read_manifest(image);
    listing = decode_pulled<OciListing>(skopeo, manifest, "manifest");
  }

  const BlobSizes blobs = blobs_to_pull(skopeo, listing);
  std::uint64_t total = 0;
  for (const auto& blob : blobs) total += blob.second;
  if (total > max_bytes) {
    throw skopeo.failure(
        ErrorKind::too_large, "image_too_large",
        fmt::format("it has {} MiB, and the limit is {}", (total + kMiB - 1) / kMiB, max_bytes / kMiB));
  }
  report(pull_progress(skopeo, 0, total));
  const fs::path draft = visit.folder / ("pull-" + sys::random_hex(8));
  co_await sys::finally(fetch_blobs(host, skopeo, image, blobs, total, draft, report),
                        remove_pull_folder(host.workers, draft));

  const std::string config =
      co_await host.workers.run([&] { return sys::read_file(visit.folder / listing.config->digest); });
  const auto platform = decode_pulled<OciPlatform>(skopeo, config, "configuration");
  if (!platform.is_ours()) throw foreign_pull(skopeo, platform.text());
  co_return manifest;
}

}  // namespace paddock::node
