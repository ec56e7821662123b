#include <random>

#include "blob/folder.h"
#include "snapshot/archive.h"
#include "snapshot/garbage.h"
#include "snapshot/load.h"
#include "snapshot/save.h"
#include "support.h"

namespace paddock::test {
namespace {

using sys::kPageSize;

// Blobs in memory, so that many rounds are quick.
class MemoryStore final : public blob::Store {
 public:
  std::unique_ptr<Batch> begin(const std::string& /*space*/) override {
    return std::make_unique<Direct>(*this);
  }
  std::optional<std::string> get(const std::string& key, std::size_t /*limit*/) override {
    const std::scoped_lock lock(mutex_);
    return blobs.contains(key) ? std::optional(blobs[key]) : std::nullopt;
  }
  std::optional<std::uint64_t> size_of(const std::string& key) override {
    const auto found = get(key, 0);
    return found ? std::optional(found->size()) : std::nullopt;
  }
  void list(const Visitor& visit) override {
    for (const auto& [key, bytes] : std::map(blobs)) visit(key, bytes.size());
  }
  void remove(const std::string& key) override { blobs.erase(key); }

  std::map<std::string, std::string> blobs;

 private:
  struct Direct final : Batch {
    explicit Direct(MemoryStore& owner) : store(owner) {}
    void put(const std::string& key, std::string_view bytes) override {
      const std::scoped_lock lock(store.mutex_);
      store.blobs[key] = bytes;
    }
    void commit() override {}
    MemoryStore& store;
  };

  std::mutex mutex_;
};

// A sparse image: what each page is filled from, with zero for zeros.
using Image = std::map<std::uint64_t, std::uint32_t>;

std::string page_of(std::uint32_t seed) {
  std::string page(kPageSize, '\0');
  if (seed != 0) std::generate_n(page.begin(), 64, std::minstd_rand(seed));
  return page;
}

snapshot::Pages pages_of(const Image& image) {
  snapshot::Pages pages{.size = 4 * snapshot::kTableSpan};
  for (const auto& [number, seed] : image) sys::append(pages.extents, {number * kPageSize, kPageSize});
  pages.read = [image](std::uint64_t offset, std::span<char> into) {
    for (std::size_t at = 0; at < into.size(); at += kPageSize)
      page_of(image.at((offset + at) / kPageSize)).copy(&into[at], kPageSize);
  };
  return pages;
}

class Shelf {
 public:
  // Both layers at once, with the disk's writes known if `written` is set.
  std::string save(const Image& memory, const Image& disk, const std::string& parent,
                   const std::optional<sys::Extents>& written = std::nullopt, bool set_aside = false) {
    const snapshot::Manifest before =
        parent.empty() ? snapshot::Manifest() : snapshot::read_manifest(chunks, parent);
    const snapshot::Baseline memory_before(chunks, before.memory.value_or(snapshot::Layer()));
    const snapshot::Baseline disk_before(chunks, before.disk);
    snapshot::Pages memory_pages = pages_of(memory);
    snapshot::Pages disk_pages = pages_of(disk);
    if (written && disk_before.is_whole()) disk_pages.unchanged = sys::subtract(disk_pages.extents, *written);
    if (set_aside) {
      memory_pages = memory_before.set_aside(memory_pages, sys::make_memory_file("memory"));
      disk_pages = disk_before.set_aside(disk_pages, sys::make_memory_file("disk"));
    }
    hold.emplace(repository.holds);
    snapshot::Saver saver(chunks, *hold);
    snapshot::Manifest manifest{.memory = saver.save_memory(memory_pages, memory_before)};
    manifest.disk = saver.save_disk(disk_pages, disk_before);
    last = saver.finish(manifest, {});
    return last.manifest;
  }

  bool has(const snapshot::Layer& layer, const Image& image) const {
    std::map<std::uint64_t, std::string> loaded;
    std::mutex mutex;
    snapshot::Loader(chunks, layer).load({{0, layer.size}}, [&](std::uint64_t offset, std::string_view data) {
      const std::scoped_lock lock(mutex);
      for (std::size_t at = 0; at < data.size(); at += kPageSize)
        loaded[(offset + at) / kPageSize] = data.substr(at, kPageSize);
    });
    return std::ranges::equal(loaded, image, [](const auto& page, const auto& wanted) {
      return page.first == wanted.first && page.second == page_of(wanted.second);
    });
  }

  bool has(const std::string& name, const Image& memory, const Image& disk) const {
    const snapshot::Manifest manifest = snapshot::read_manifest(chunks, name);
    return has(manifest.memory.value(), memory) && has(manifest.disk, disk);
  }

  void collect(const std::vector<std::string>& manifests) {
    std::vector<model::Needs> needs;
    needs.reserve(manifests.size());
    for (const std::string& manifest : manifests) needs.push_back({"a", manifest, {}});
    snapshot::sweep(repository, blob::Holds::Collection(repository.holds), needs, true);
  }

  std::map<std::string, std::string>& blobs() const {
    return dynamic_cast<MemoryStore&>(*repository.store).blobs;
  }

  TemporaryFolder folder;
  blob::Repository repository{std::make_unique<MemoryStore>(), "key",
                              blob::DamageList(folder.path() / "damaged")};
  blob::Chunks chunks{repository, "a"};
  std::optional<blob::Holds::Hold> hold;
  model::SavedState last;
};

// Runs that cross chunks and tables, of new pages, zeros, and pages that the other image may have too.
sys::Extents scribble(Image& image, bool may_drop) {
  sys::Extents written;
  for (std::size_t run = pick(0, 4); run > 0; --run) {
    const std::uint64_t first = pick(1, 2) * snapshot::kTableSpan / kPageSize - pick(0, 300);
    const std::size_t length = pick(0, 1) == 0 ? pick(1, 5) : pick(100, 300);
    const std::size_t kind = pick(0, may_drop ? 3 : 2);
    const auto seed = static_cast<std::uint32_t>(kind == 0 ? 1 : pick(1, 1 << 30));
    for (std::uint32_t i = 0; i < length; ++i) {
      image[first + i] = kind == 2 ? 0 : seed + i;
      if (kind == 3) image.erase(first + i);
    }
    written = sys::unite(written, {{first * kPageSize, length * kPageSize}});
  }
  return written;
}

Image filled(std::uint32_t pages, std::uint32_t seed) {
  Image image;
  for (std::uint32_t number = 0; number < pages; ++number) image[number] = seed + number;
  return image;
}

TEST(Snapshots, EachReadsBackWhateverIsSavedOrCollectedAfterIt) {
  expect_always([] {
    Shelf shelf;
    Image memory;
    Image disk;
    std::map<std::string, std::pair<Image, Image>> kept;
    std::string parent;
    for (std::size_t round = pick(1, 5); round > 0; --round) {
      scribble(memory, true);
      const sys::Extents written = scribble(disk, false);
      parent = shelf.save(memory, disk, parent, pick(0, 1) == 0 ? std::optional(written) : std::nullopt,
                          pick(0, 1) == 0);
      shelf.hold.reset();
      if (!kept.empty() && pick(0, 1) == 0) kept.erase(kept.begin());
      kept[parent] = {memory, disk};
      std::vector<std::string> names;
      names.reserve(kept.size());
      for (const auto& [name, images] : kept) names.push_back(name);
      shelf.collect(names);
    }
    for (const auto& [name, images] : kept) RC_ASSERT(shelf.has(name, images.first, images.second));
    shelf.collect({});
    RC_ASSERT(shelf.blobs().empty());
  });
}

TEST(Snapshots, ALongHistoryIsMerged) {
  constexpr std::uint32_t kPages = 2048;
  Shelf shelf;
  Image disk = filled(kPages, 1);
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::string parent;
  std::int64_t most_read = 0;
  for (int round = 0; round < 150; ++round) {
    for (int i = 0; i < 32; ++i) disk[random() % kPages] = random();
    parent = shelf.save({}, disk, parent);
    std::int64_t read = 0;
    for (const auto& [name, chunk] : snapshot::read_manifest(shelf.chunks, parent).disk.chunks)
      read += chunk.pages;
    most_read = std::max(most_read, read);
  }
  EXPECT_LT(most_read, 2 * kPages);  // Of 2,048 and 150 times 32.
  EXPECT_TRUE(shelf.has(parent, {}, disk));
}

TEST(Snapshots, WhatIsHeldOrWasHeldDuringACollectionStays) {
  Shelf shelf;
  const Image image = filled(10, 1);
  const std::string name = shelf.save(image, image, "");
  shelf.collect({});
  {
    const blob::Holds::Collection collection(shelf.repository.holds);
    shelf.hold.reset();  // Its record is committed now, too late for the collection to have seen it.
    snapshot::sweep(shelf.repository, collection, {}, true);
  }
  EXPECT_TRUE(shelf.has(name, image, image));
  shelf.collect({});
  EXPECT_TRUE(shelf.blobs().empty());
}

TEST(Snapshots, ADamagedChunkIsNamedAndThenMendedAlsoAfterARestart) {
  Shelf shelf;
  const Image image = filled(10, 1);
  const std::string first = shelf.save({}, image, "");
  const std::string key =
      shelf.chunks.key_of(snapshot::read_manifest(shelf.chunks, first).disk.chunks.begin()->first);
  shelf.blobs().at(key).back() ^= 1;
  EXPECT_TRUE(contains(error_of([&] { shelf.has(first, {}, image); }), key));
  EXPECT_TRUE(blob::DamageList(shelf.folder.path() / "damaged").contains(key));
  EXPECT_TRUE(shelf.has(shelf.save({}, image, first, sys::Extents()), {}, image));
}

TEST(Chunks, OfAnotherTenantOrUnderAnotherNameCannotBeRead) {
  const TemporaryFolder folder;
  blob::Repository repository{blob::open_folder(folder.path() / "blobs"), "key",
                              blob::DamageList(folder.path() / "damaged")};
  const blob::Chunks ours(repository, "a");
  const blob::Chunks theirs(repository, "b");
  blob::Holds::Hold hold(repository.holds);
  const auto write = [&](const blob::Chunks& chunks, std::string_view content) {
    blob::ChunkWriter writer(chunks, hold);
    std::string name = writer.write(content).name;
    writer.commit();
    return name;
  };
  const std::string name = write(ours, "content");
  EXPECT_EQ(ours.read(name), "content");
  EXPECT_NE(write(theirs, "content"), name);

  const std::string other = write(ours, "other");
  for (const std::string& key : {theirs.key_of(name), ours.key_of(other)})
    fs::copy_file(folder.path() / "blobs" / ours.key_of(name), folder.path() / "blobs" / key,
                  fs::copy_options::overwrite_existing);
  EXPECT_TRUE(contains(error_of([&] { theirs.read(name); }), "damaged"));
  EXPECT_TRUE(contains(error_of([&] { ours.read(other); }), "damaged"));
}

TEST(Archives, ReadBackInAnyPiecesAndNoChangedByteGoesUnnoticed) {
  expect_always([] {
    Image image;
    scribble(image, false);
    const snapshot::Pages pages = pages_of(image);
    snapshot::ArchiveWriter writer({}, "key");
    writer.add_file({"disk", pages.size}, snapshot::ArchiveWriter::parts_of(pages.extents, pages.read));
    std::string file;
    for (std::string piece = writer.next(); !piece.empty(); piece = writer.next()) file += piece;

    std::uint64_t received = 0;
    bool is_right = true;
    const auto is_signed = [&](const char* key) {
      snapshot::ArchiveReader reader({[](const auto&) {},
                                      [&](std::size_t, std::uint64_t offset, std::string_view data) {
                                        received += data.size();
                                        const auto seed = image.find(offset / kPageSize);
                                        is_right = is_right && seed != image.end() &&
                                                   data.starts_with(page_of(seed->second));
                                      }},
                                     key);
      for (std::size_t at = 0, step = pick(1, 20'000); at < file.size(); at += step)
        reader.feed(file.substr(at, step));
      return reader.finish();
    };
    RC_ASSERT(is_signed("key"));
    RC_ASSERT(is_right);
    RC_ASSERT(received == image.size() * kPageSize);
    RC_ASSERT_FALSE(is_signed("another"));
    file[pick(0, file.size() - 1)] ^= 1;
    bool passed = false;
    error_of([&] { passed = is_signed("key"); });
    RC_ASSERT_FALSE(passed);
  });
}

}  // namespace
}  // namespace paddock::test
