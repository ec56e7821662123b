#include "image/file_tree.h"

#include <climits>

#include <fmt/format.h>

#include "image/image.h"
#include "sys/text.h"

namespace paddock::image {
namespace {

constexpr std::string_view kWhiteoutPrefix = ".wh.";
constexpr std::string_view kOpaqueMarker = ".wh..wh..opq";
constexpr int kMaxLinksFollowed = 40;

struct DependsOnBeneath {};

std::pair<std::string_view, std::string_view> folder_and_name(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return {"", path};
  return {path.substr(0, slash), path.substr(slash + 1)};
}

// Adds a path's names to a stack, so that the first comes off first.
void push_names(std::vector<std::string_view>& stack, std::string_view path) {
  while (!path.empty()) {
    const auto [folder, name] = folder_and_name(path);
    if (!name.empty() && name != ".") stack.push_back(name);
    path = folder;
  }
}

Node::Child* child_of(Node& folder, std::string_view name) {
  const auto found = folder.children.find(name);
  return found == folder.children.end() ? nullptr : &found->second;
}

std::shared_ptr<Node> make_whiteout() { return std::make_shared<Node>(Node{.metadata = {.mode = S_IFCHR}}); }

void mark_for_overlayfs(Node& folder) {
  auto& attributes = folder.metadata.attributes;
  if (folder.emptied_by != 0) attributes["trusted.overlay.opaque"] = "y";
  for (const auto& [name, child] : folder.children) {
    // Without this, a folder that no other disk has would list its whiteouts.
    if (child.node->is_whiteout()) attributes["trusted.overlay.origin"] = "";
    if (child.node->is_folder()) mark_for_overlayfs(*child.node);
  }
}

}  // namespace

std::string normal_path(std::string_view path) {
  std::vector<std::string_view> names;
  for (const std::string_view name : sys::split(path, '/')) {
    if (name == ".." && !names.empty()) names.pop_back();
    if (!name.empty() && name != "." && name != "..") names.push_back(name);
  }
  return fmt::to_string(fmt::join(names, "/"));
}

FileTree::FileTree(bool is_layer)
    : is_layer_(is_layer),
      implicit_folders_(kMaxEntries, fmt::format("the image implies more than {} folders", kMaxEntries)) {}

bool FileTree::apply(std::vector<Change> layer) {
  ++layer_;
  for (Change& change : layer) {
    try {
      apply_one(change);
    } catch (const DependsOnBeneath&) {
      return false;
    } catch (const Error& error) {
      throw Error(error.kind(), "cannot add {}: {}", sys::quote(change.path), error.what());
    }
  }
  return !is_layer_ || root_->emptied_by == 0;  // To overlayfs, no root is opaque.
}

void FileTree::apply_one(Change& change) {
  const auto [folder, name] = folder_and_name(change.path);
  if (name.starts_with(kWhiteoutPrefix)) {
    const Place place = walk(folder, IfAbsent::give_up);
    if (place.folder == nullptr) return;
    if (name != kOpaqueMarker) return hide(place, name.substr(kWhiteoutPrefix.size()));
    hide_children(*place.folder);
    return;
  }
  std::shared_ptr<Node> node = change.node ? std::move(change.node) : find_original(change);
  if (!name.empty()) return put(walk(folder, IfAbsent::make), name, std::move(node));
  if (!node->is_folder()) throw Error(ErrorKind::invalid, "the root must be a folder");
  root_->metadata = std::move(node->metadata);
}

FileTree::Place FileTree::walk(std::string_view path, IfAbsent if_absent) {
  std::vector<Place> trail{{root_.get(), is_layer_}};
  std::vector<std::string_view> ahead;
  push_names(ahead, path);
  for (int links = 0; !ahead.empty();) {
    const std::string_view name = ahead.back();
    ahead.pop_back();
    if (name == "..") {
      if (trail.size() > 1) trail.pop_back();
      continue;
    }
    const Place here = trail.back();
    Node::Child* child = child_of(*here.folder, name);
    if (child == nullptr && here.shows_beneath) throw DependsOnBeneath();
    if (child != nullptr && S_ISLNK(child->node->metadata.mode)) {
      if (++links > kMaxLinksFollowed) throw Error(ErrorKind::invalid, "its symbolic links form a loop");
      if (child->node->target.starts_with('/')) trail.resize(1);
      push_names(ahead, child->node->target);
      continue;
    }
    if (child == nullptr || !child->node->is_folder()) {
      if (if_absent == IfAbsent::give_up) return {};
      implicit_folders_.take(1);
      put(here, name, std::make_shared<Node>());
      child = child_of(*here.folder, name);
    }
    if (if_absent == IfAbsent::make) child->layer = layer_;
    if (trail.size() > kMaxDepth) throw Error(ErrorKind::invalid, "it is over {} folders deep", kMaxDepth);
    trail.push_back({child->node.get(), here.shows_beneath && child->node->emptied_by == 0});
  }
  return trail.back();
}

std::shared_ptr<Node> FileTree::find_original(const Change& link) {
  const auto [folder, name] = folder_and_name(link.original);
  const Place place = walk(folder, IfAbsent::give_up);
  const Node::Child* child = place.folder != nullptr ? child_of(*place.folder, name) : nullptr;
  if (child == nullptr && place.shows_beneath) throw DependsOnBeneath();
  if (child == nullptr || child->node->is_folder() || child->node->is_whiteout())
    throw Error(ErrorKind::invalid, "it is a hard link to {}, which is no file", sys::quote(link.original));
  return child->node;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the tree.
void FileTree::put(Place place, std::string_view name, std::shared_ptr<Node> node) {
  if (name.size() > NAME_MAX) throw Error(ErrorKind::invalid, "a name has more than {} bytes", NAME_MAX);
  if (node->is_whiteout() && !place.shows_beneath) {
    place.folder->children.erase(std::string(name));
    return;
  }
  Node::Child& child = place.folder->children[std::string(name)];
  child.layer = layer_;
  if (child.node && node->is_folder()) {
    if (child.node->is_folder()) {
      child.node->metadata = std::move(node->metadata);
      return;
    }
    node->emptied_by = layer_;  // What it replaces hid any folder beneath.
  }
  child.node = std::move(node);
}

// A whiteout is about earlier layers alone, wherever it stands in its own.
void FileTree::hide(Place place, std::string_view name) {
  if (name.empty() || name == "." || name == "..")
    throw Error(ErrorKind::invalid, "it names nothing to hide");
  const Node::Child* child = child_of(*place.folder, name);
  if (child == nullptr || child->layer != layer_) return put(place, name, make_whiteout());
  if (child->node->is_folder()) hide_children(*child->node);
}

void FileTree::hide_children(Node& folder) {
  if (std::exchange(folder.emptied_by, layer_) == layer_) return;
  std::erase_if(folder.children, [&](const auto& entry) {
    return entry.second.layer != layer_ || entry.second.node->is_whiteout();
  });
  for (const auto& [name, child] : folder.children) {
    if (child.node->is_folder()) hide_children(*child.node);
  }
}

std::shared_ptr<const Node> FileTree::finish() {
  if (is_layer_) {
    mark_for_overlayfs(*root_);
    const std::shared_ptr<Node> files = std::exchange(root_, std::make_shared<Node>());
    root_->children[kLayerFolder].node = files;
  }
  // To e2fsck, a disk without it is damaged.
  std::shared_ptr<Node>& lost = root_->children["lost+found"].node;
  if (!lost) lost = std::make_shared<Node>(Node{.metadata = {.mode = S_IFDIR | 0700}});
  return root_;
}

}  // namespace paddock::image
