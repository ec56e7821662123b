#include "sys/extents.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "sys/error.h"
#include "sys/workers.h"

namespace paddock::sys {
namespace {

auto first_ending_after(const Extents& extents, std::uint64_t offset) {
  return std::ranges::upper_bound(extents, offset, {}, &Extent::end);
}

}  // namespace

void append(Extents& extents, Extent extent) {
  if (extent.length == 0) return;
  if (extents.empty() || extents.back().end() < extent.offset) {
    extents.push_back(extent);
  } else {
    extents.back().length = std::max(extents.back().end(), extent.end()) - extents.back().offset;
  }
}

Extents unite(const Extents& a, const Extents& b) {
  Extents all;
  std::ranges::merge(a, b, std::back_inserter(all), {}, &Extent::offset, &Extent::offset);
  Extents united;
  for (const Extent& extent : all) append(united, extent);
  return united;
}

Extents subtract(const Extents& a, const Extents& b) {
  Extents rest;
  for (const Extent& extent : a) {
    std::uint64_t from = extent.offset;
    for (auto cut = first_ending_after(b, from); cut != b.end() && cut->offset < extent.end(); ++cut) {
      if (cut->offset > from) rest.push_back({from, cut->offset - from});
      from = cut->end();
    }
    if (from < extent.end()) rest.push_back({from, extent.end() - from});
  }
  return rest;
}

Extents intersect(const Extents& a, const Extents& b) { return subtract(a, subtract(a, b)); }

std::uint64_t total_length(const Extents& extents) {
  std::uint64_t total = 0;
  for (const Extent& extent : extents) total += extent.length;
  return total;
}

std::vector<Extents> split_every(std::uint64_t stride, const Extents& extents) {
  std::vector<Extents> groups;
  for (const Extent& extent : extents) {
    for (std::uint64_t from = extent.offset; from < extent.end();) {
      const std::uint64_t to = std::min(extent.end(), (from / stride + 1) * stride);
      if (groups.empty() || groups.back().front().offset / stride != from / stride) groups.emplace_back();
      groups.back().push_back({from, to - from});
      from = to;
    }
  }
  return groups;
}

Extents data_extents(const Fd& file) {
  Extents extents;
  for (off_t end = 0;;) {
    const off_t start = ::lseek(file.get(), end, SEEK_DATA);
    if (start < 0 && errno == ENXIO) return extents;
    end = check(::lseek(file.get(), check(start, "find data in a file"), SEEK_HOLE), "find a hole in a file");
    const std::uint64_t first = start / kPageSize * kPageSize;
    append(extents, {first, (end - first + kPageSize - 1) / kPageSize * kPageSize});
  }
}

void write_extents(const fs::path& path, const Extents& extents) {
  const fs::path draft = path.native() + ".new";
  write_file(draft, {reinterpret_cast<const char*>(extents.data()), extents.size() * sizeof(Extent)});
  fs::rename(draft, path);
}

Extents read_extents(const fs::path& path) {
  const std::string bytes = read_file_if_exists(path).value_or("");
  Extents extents(bytes.size() / sizeof(Extent));
  if (!extents.empty()) std::memcpy(extents.data(), bytes.data(), extents.size() * sizeof(Extent));
  return extents;
}

void read_zeros(std::uint64_t /*offset*/, std::span<char> into) { std::ranges::fill(into, '\0'); }

Reader reader_of(Fd file) {
  return [file = std::make_shared<Fd>(std::move(file))](std::uint64_t offset, std::span<char> into) {
    while (!into.empty()) {
      const auto count =
          check(::pread(file->get(), into.data(), into.size(), static_cast<off_t>(offset)), "read a file");
      if (count == 0) throw Error(ErrorKind::internal, "a file is shorter than it should be");
      offset += count;
      into = into.subspan(count);
    }
  };
}

Writer writer_to(const Fd& file) {
  return [&file](std::uint64_t offset, std::string_view data) {
    require_room(file, data.size());
    while (!data.empty()) {
      const auto count =
          check(::pwrite(file.get(), data.data(), data.size(), static_cast<off_t>(offset)), "write a file");
      offset += count;
      data.remove_prefix(count);
    }
  };
}

Reader layered(Extents extents, Reader upper, Reader lower) {
  return [extents = std::move(extents), upper = std::move(upper), lower = std::move(lower)](
             std::uint64_t offset, std::span<char> into) {
    const Extents wanted{{offset, into.size()}};
    const Extents below = subtract(wanted, extents);
    for (const Extent& part : below) lower(part.offset, into.subspan(part.offset - offset, part.length));
    for (const Extent& part : subtract(wanted, below))
      upper(part.offset, into.subspan(part.offset - offset, part.length));
  };
}

void copy_extents(const Extents& extents, const Reader& read, const Writer& visit) {
  const std::vector<Extents> windows = split_every(kMiB, extents);
  for_each_in_parallel(windows.size(), [&](std::size_t index) {
    // Small enough to stay in the CPU's cache between the read and the write.
    std::array<char, 128 * kKiB> buffer;
    for (const Extent& extent : windows[index]) {
      for (std::uint64_t at = extent.offset; at < extent.end(); at += buffer.size()) {
        const std::size_t size = std::min<std::uint64_t>(buffer.size(), extent.end() - at);
        read(at, {buffer.data(), size});
        visit(at, {buffer.data(), size});
      }
    }
  });
}

void copy_with_room(const Fd& from, const Fd& to) {
  if (try_clone(from.get(), to.get())) return;
  const std::uint64_t size = size_of(from);
  check(::ftruncate(to.get(), static_cast<off_t>(size)), "size a file");
  require_room(to, allocated_bytes(from) - std::min(allocated_bytes(from), allocated_bytes(to)));
  for (const Extents& stretch : split_every(8 * kMiB, intersect(data_extents(from), {{0, size}}))) {
    throw_if_cancelled();
    require_room(to, total_length(stretch));
    for (const Extent& extent : stretch) copy_range(from.get(), to.get(), extent.offset, extent.length);
  }
}

}  // namespace paddock::sys
