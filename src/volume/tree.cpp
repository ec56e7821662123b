#include "volume/tree.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>

#include "link/bytes.h"
#include "sys/error.h"
#include "sys/ids.h"
#include "volume/folder.h"

namespace paddock::volume {
namespace {

constexpr files::NodeId kHeldRoot = 2;
constexpr std::size_t kMaxOpened = 256;
constexpr std::size_t kMaxLinks = 32'000;
// A rename may grow a folder, and must still work on a volume that is full.
constexpr std::uint64_t kRenameAllowance = 64 * kKiB;

std::uint64_t random_number() { return link::number_at<std::uint64_t>(sys::random_bytes(8), 0); }

// Holes count, as they can be filled. So does a folder's own size, which ext4 never gives back.
std::uint64_t charge_for(std::uint64_t size) {
  return std::max<std::uint64_t>((size + Tree::kBlock - 1) / Tree::kBlock, 1) * Tree::kBlock;
}

void require_valid(std::string_view name) {
  if (name.size() > files::kMaxName) refuse(ENAMETOOLONG);
  if (name.empty() || name == "." || name == ".." ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos)
    refuse(EINVAL);
}

Node& require_child(const Node& folder, std::string_view name) {
  Node* node = folder.child(name);
  if (node == nullptr) refuse(ENOENT);
  return *node;
}

void write_label(const sys::Fd& file, Label label) {
  sys::check(::fsetxattr(file.get(), kLabelAttribute, &label, sizeof label, 0), "label a file");
}

std::optional<Label> read_label(const sys::Fd& file) {
  Label label;
  const ssize_t size = ::fgetxattr(file.get(), kLabelAttribute, &label, sizeof label);
  if (size < 0 && errno != ENODATA && errno != ERANGE) throw Error::system(errno, "read a file's label");
  return size == sizeof label ? std::optional(label) : std::nullopt;
}

files::Timestamp timestamp_of(timespec time) { return {time.tv_sec, time.tv_nsec}; }

}  // namespace

void refuse(int cause) { throw Error::system(cause, "do that on a volume"); }

Node* Node::child(std::string_view name) const {
  const auto found = children.find(name);
  return found == children.end() ? nullptr : found->second;
}

Tree::Tree(const sys::Fd& data, std::uint64_t size_bytes)
    : data_(data), size_bytes_(size_bytes), last_version_(random_number()) {
  remove_draft();
  held_ = &load_root(kHeldFolder, kHeldRoot);
  held_->is_hidden = true;
  refresh(*held_);
  for (std::vector<Node*> unread{held_, &load_root(kFilesFolder, files::kRoot)}; !unread.empty();) {
    Node& folder = *unread.back();
    unread.pop_back();
    for (const std::string& name : names_in(*open(folder))) load(folder, name, unread);
  }
}

Node& Tree::load_root(const char* name, files::NodeId id) {
  if (::mkdirat(data_.get(), name, 0700) != 0 && errno != EEXIST)
    throw Error::system(errno, "make a volume's folders");
  sys::Fd folder = open_beneath(data_, name, O_RDONLY | O_DIRECTORY);
  sys::check(folder.get(), "open the volume's folder {}", name);
  Label label = read_label(folder).value_or(Label{.mode = 0777});
  label.id = id;
  label.mode = S_IFDIR | (label.mode & ALLPERMS);
  Node& root = add(label, folder);
  root.file = std::make_shared<sys::Fd>(std::move(folder));  // It is never closed.
  return root;
}

// What an operator has put there is taken in, if it is a file or a folder that this process can write.
void Tree::load(Node& folder, const std::string& name, std::vector<Node*>& unread) {
  const auto parent = open(folder);
  struct stat status{};
  sys::check(::fstatat(parent->get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW), "examine a file");
  const bool is_folder = S_ISDIR(status.st_mode);
  if (!is_folder && !S_ISREG(status.st_mode)) return;
  const sys::Fd file = open_beneath(*parent, name, is_folder ? O_RDONLY | O_DIRECTORY : O_RDWR);
  if (!file && (errno == EACCES || errno == EXDEV)) return;
  sys::check(file.get(), "open a file");

  std::optional<Label> label = read_label(file);
  if (label && S_ISDIR(label->mode) != is_folder) label.reset();
  const auto known = label ? nodes_.find(label->id) : nodes_.end();
  if (known != nodes_.end() && !is_folder && known->second.host_inode == status.st_ino) {
    attach(known->second, folder, name);
    return;
  }
  if (!label || label->id == 0 || known != nodes_.end()) {
    if (!label) label = Label{.mode = status.st_mode & (S_IFMT | ACCESSPERMS)};
    label->id = unused_id();
    if (::fsetxattr(file.get(), kLabelAttribute, &*label, sizeof *label, 0) != 0) return;
  }
  Node& node = add(*label, file);
  attach(node, folder, name);
  if (is_folder) unread.push_back(&node);
}

Node* Tree::find(files::NodeId id) {
  const auto found = nodes_.find(id);
  return found == nodes_.end() || found->second.is_hidden ? nullptr : &found->second;
}

// Random, so that a guest which has slept never finds another file under a number that it knows.
files::NodeId Tree::unused_id() const {
  for (;;) {
    const files::NodeId id = random_number() >> 1;
    if (id > kHeldRoot && !nodes_.contains(id)) return id;
  }
}

files::Space Tree::space() const {
  const std::uint64_t free_bytes = size_bytes_ - std::min(used_bytes_, size_bytes_);
  const std::uint64_t names = std::min(kMaxNames, used_names_ + free_bytes / (kBlock + kNameCharge));
  return {size_bytes_, used_bytes_, std::max(names, used_names_), used_names_};
}

Node& Tree::add(Label label, const sys::Fd& file) {
  Node& node = nodes_[label.id];
  node.attributes = {.node = label.id, .mode = label.mode, .uid = label.uid, .gid = label.gid};
  refresh(node, file);
  return node;
}

void Tree::attach(Node& node, Node& folder, std::string_view name) {
  folder.children.emplace(name, &node);
  node.names.push_back({&folder, std::string(name)});
  if (!folder.is_hidden) {
    ++node.attributes.links;
    ++used_names_;
    used_bytes_ += kNameCharge;
  } else if (node.is_folder()) {
    node.is_hidden = true;
    used_bytes_ -= std::exchange(node.charge, 0);
  }
}

void Tree::detach(Node& folder, std::string_view name) {
  const auto entry = folder.children.extract(folder.children.find(name));
  Node& node = *entry.mapped();
  std::erase_if(node.names,
                [&](const Node::Name& each) { return each.folder == &folder && each.text == entry.key(); });
  if (folder.is_hidden) return;
  --node.attributes.links;
  --used_names_;
  used_bytes_ -= kNameCharge;
}

void Tree::drop_if_nameless(Node& node) {
  if (!node.names.empty()) return refresh(node);
  used_bytes_ -= node.charge;
  const files::NodeId id = node.id();
  nodes_.erase(id);
}

std::shared_ptr<const sys::Fd> Tree::open(Node& node) {
  std::vector<Node*> closed;
  Node* nearest = &node;
  for (; !nearest->file; nearest = nearest->names.at(0).folder) closed.push_back(nearest);
  std::shared_ptr<const sys::Fd> file = nearest->file;
  for (; !closed.empty(); closed.pop_back()) {
    Node& next = *closed.back();
    sys::Fd opened =
        open_beneath(*file, next.names[0].text, next.is_folder() ? O_RDONLY | O_DIRECTORY : O_RDWR);
    sys::check(opened.get(), "open a file");
    file = next.file = std::make_shared<sys::Fd>(std::move(opened));
    opened_.push_back(next.id());
    if (opened_.size() <= kMaxOpened) continue;
    if (const auto oldest = nodes_.find(opened_.front()); oldest != nodes_.end()) oldest->second.file.reset();
    opened_.pop_front();
  }
  return file;
}

void Tree::refresh(Node& node) { refresh(node, *open(node)); }

void Tree::refresh(Node& node, const sys::Fd& file) {
  struct stat status{};
  sys::check(::fstat(file.get(), &status), "examine a file");
  node.host_inode = status.st_ino;
  node.attributes.version = ++last_version_;
  node.attributes.size = status.st_size;
  node.attributes.accessed = timestamp_of(status.st_atim);
  node.attributes.modified = timestamp_of(status.st_mtim);
  node.attributes.changed = timestamp_of(status.st_ctim);
  used_bytes_ -= node.charge;
  node.charge = node.is_hidden ? 0 : charge_for(status.st_size);
  used_bytes_ += node.charge;
}

void Tree::require_space(std::uint64_t bytes) const {
  if (used_bytes_ + bytes > size_bytes_) refuse(ENOSPC);
  sys::require_room(data_, 0);
}

void Tree::require_space_for_size(const Node& node, std::uint64_t size) const {
  if (size <= node.attributes.size) return;
  if (size > size_bytes_) refuse(ENOSPC);
  if (charge_for(size) > node.charge) require_space(charge_for(size) - node.charge);
}

void Tree::require_free_name(const Node& folder, std::string_view name, std::uint64_t more_bytes) const {
  require_valid(name);
  if (!folder.is_folder()) refuse(ENOTDIR);
  if (folder.child(name) != nullptr) refuse(EEXIST);
  if (folder.is_hidden) return;
  // Each takes memory here, so hard links get no more names than files would.
  if (used_names_ >= std::min(kMaxNames, size_bytes_ / (kBlock + kNameCharge))) refuse(ENOSPC);
  require_space(kNameCharge + more_bytes);
}

void Tree::remove_draft() const {
  if (::unlinkat(data_.get(), kDraftName, 0) != 0) ::unlinkat(data_.get(), kDraftName, AT_REMOVEDIR);
}

Node& Tree::make(Node& folder, std::string_view name, Label label, std::string_view content) {
  require_free_name(folder, name, charge_for(content.size()));
  const bool is_folder = S_ISDIR(label.mode);
  sys::Fd file;
  try {
    if (is_folder) sys::check(::mkdirat(data_.get(), kDraftName, 0700), "make a folder");
    file = open_beneath(data_, kDraftName, is_folder ? O_RDONLY | O_DIRECTORY : O_RDWR | O_CREAT | O_EXCL);
    sys::check(file.get(), "make a file");
    write_label(file, label);
    sys::write_all(file.get(), content, "a link");
    sys::check(::renameat(data_.get(), kDraftName, open(folder)->get(), std::string(name).c_str()),
               "name a file");
  } catch (const Error&) {
    remove_draft();
    throw;
  }
  Node& node = add(label, file);
  attach(node, folder, name);
  refresh(folder);
  return node;
}

void Tree::link(Node& node, Node& folder, std::string_view name) {
  if (node.is_folder()) refuse(EPERM);
  require_free_name(folder, name, 0);
  if (node.attributes.links >= kMaxLinks && !folder.is_hidden) refuse(EMLINK);
  const Node::Name& known = node.names.at(0);
  sys::check(::linkat(open(*known.folder)->get(), known.text.c_str(), open(folder)->get(),
                      std::string(name).c_str(), 0),
             "link a file");
  attach(node, folder, name);
  refresh(node);
  refresh(folder);
}

void Tree::remove(Node& folder, std::string_view name) {
  Node& node = require_child(folder, name);
  if (!node.children.empty()) refuse(ENOTEMPTY);
  sys::check(::unlinkat(open(folder)->get(), std::string(name).c_str(), node.is_folder() ? AT_REMOVEDIR : 0),
             "remove a file");
  detach(folder, name);
  drop_if_nameless(node);
  refresh(folder);
}

// The kernel refuses to move a folder into itself, or over what it may not replace.
void Tree::rename(Node& from, std::string_view name, Node& to, std::string_view new_name) {
  Node& node = require_child(from, name);
  require_valid(new_name);
  Node* replaced = to.child(new_name);
  if (replaced == &node) return;
  if (replaced == nullptr && from.is_hidden) require_free_name(to, new_name, 0);
  if (replaced == nullptr && used_bytes_ > size_bytes_ + kRenameAllowance) refuse(ENOSPC);
  sys::check(::renameat(open(from)->get(), std::string(name).c_str(), open(to)->get(),
                        std::string(new_name).c_str()),
             "rename a file");
  if (replaced != nullptr) detach(to, new_name);
  detach(from, name);
  attach(node, to, new_name);
  if (replaced != nullptr) drop_if_nameless(*replaced);
  for (Node* changed : {&node, &from, &to}) refresh(*changed);
}

void Tree::exchange(Node& from, std::string_view name, Node& to, std::string_view other_name) {
  Node& node = require_child(from, name);
  Node& other = require_child(to, other_name);
  if (&node == &other) return;
  sys::check(::renameat2(open(from)->get(), std::string(name).c_str(), open(to)->get(),
                         std::string(other_name).c_str(), RENAME_EXCHANGE),
             "exchange two files");
  detach(from, name);
  detach(to, other_name);
  attach(node, to, other_name);
  attach(other, from, name);
  for (Node* changed : {&node, &other, &from, &to}) refresh(*changed);
}

std::string Tree::read(Node& node, std::uint64_t offset, std::size_t count) {
  if (node.is_folder()) refuse(EISDIR);
  if (offset >= node.attributes.size) return {};
  std::string data(std::min(count, node.attributes.size - offset), '\0');
  data.resize(
      sys::check(::pread(open(node)->get(), data.data(), data.size(), static_cast<off_t>(offset)), "read"));
  return data;
}

std::size_t Tree::write(Node& node, std::uint64_t offset, std::string_view data) {
  if (!S_ISREG(node.attributes.mode)) refuse(EINVAL);
  if (offset > size_bytes_) refuse(ENOSPC);
  require_space_for_size(node, offset + data.size());
  sys::require_room(data_, data.size());  // It may be filling a hole.
  const auto file = open(node);
  const ssize_t count =
      sys::check(::pwrite(file->get(), data.data(), data.size(), static_cast<off_t>(offset)), "write");
  // A guest drops its cached pages when this time changes, and the kernel's own clock for it is coarse.
  std::array<timespec, 2> times{{{.tv_sec = 0, .tv_nsec = UTIME_OMIT}}};
  sys::check(::clock_gettime(CLOCK_REALTIME, &times[1]), "read the clock");
  ::futimens(file->get(), times.data());
  refresh(node, *file);
  return count;
}

void Tree::resize(Node& node, std::uint64_t size) {
  if (!S_ISREG(node.attributes.mode)) refuse(EINVAL);
  require_space_for_size(node, size);
  sys::check(::ftruncate(open(node)->get(), static_cast<off_t>(size)), "resize a file");
  refresh(node);
}

void Tree::relabel(Node& node, Label label) {
  write_label(*open(node), label);
  node.attributes.mode = label.mode;
  node.attributes.uid = label.uid;
  node.attributes.gid = label.gid;
  refresh(node);
}

void Tree::set_times(Node& node, files::Timestamp accessed, files::Timestamp modified) {
  const std::array<timespec, 2> times{
      {{accessed.seconds, accessed.nanoseconds}, {modified.seconds, modified.nanoseconds}}};
  sys::check(::futimens(open(node)->get(), times.data()), "set a file's times");
  refresh(node);
}

void Tree::sync(Node& node) { sys::check(::fsync(open(node)->get()), "sync a file"); }

}  // namespace paddock::volume
