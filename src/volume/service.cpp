#include "volume/service.h"

#include <fcntl.h>

#include <climits>

#include "link/bytes.h"
#include "sys/error.h"
#include "volume/folder.h"

namespace paddock::volume {
namespace {

using files::Op;

bool has(const files::RequestHead& head, std::uint32_t flag) { return (head.flags & flag) != 0; }

int errno_of(const Error& error) {
  if (error.cause() != 0) return error.cause();
  return error.kind() == ErrorKind::no_capacity ? ENOSPC : EIO;
}

std::set<files::NodeId> nodes_in(std::string_view data) {
  std::set<files::NodeId> ids;
  for (; data.size() >= sizeof(files::NodeId) && ids.size() < files::kMaxOpenFiles;
       data.remove_prefix(sizeof(files::NodeId)))
    ids.insert(link::number_at<files::NodeId>(data, 0));
  return ids;
}

std::string list_after(const Node& folder, std::string_view name, std::size_t count) {
  std::string data;
  auto entry = folder.children.upper_bound(name);
  for (count = std::min(count, files::kMaxListed); count > 0 && entry != folder.children.end();
       --count, ++entry)
    files::append_entry(data, {entry->second->attributes, entry->first});
  return data;
}

}  // namespace

Service::Service(sys::Fd data, std::uint64_t size_bytes)
    : data_(std::move(data)),
      tree_(data_, size_bytes),
      open_files_(tree_),
      usage_file_(open_beneath(data_, kUsageFile, O_WRONLY | O_CREAT)) {
  ::mkdirat(data_.get(), kJournalsFolder, 0700);
  journals_folder_ = open_beneath(data_, kJournalsFolder, O_RDONLY | O_DIRECTORY);
  sys::check(journals_folder_.get(), "open the volume's journals");
  finish_journals();
  forget_visitors();
  note_usage();
}

// A crash may have left their drafts.
void Service::forget_visitors() {
  const auto holders = tree_.held().children;
  for (const auto& [name, folder] : holders) {
    if (name.starts_with(kVisitorPrefix)) open_files_.forget(name);
  }
}

// A crash may have come between a change and its record. Nothing has happened since, so the files tell.
void Service::finish_journals() {
  for (const std::string& client : names_in(journals_folder_)) {
    Journal journal(journals_folder_, client);
    for (std::size_t slot = 0; slot < files::kSlots; ++slot) {
      Journal::Record record = journal.at(slot);
      if (record.token == 0 || record.is_done != 0) continue;
      const std::uint64_t now = state_of(record);
      record.is_done = 1;
      if (record.op == Op::append) record.count = static_cast<std::uint32_t>(now - record.before);
      journal.put(slot, now == record.before ? Journal::Record() : record);
    }
  }
}

// Always the same for a write or a change of attributes, which can simply be finished by doing it again.
std::uint64_t Service::state_of(const Journal::Record& record) {
  const Node* node = tree_.find(record.node);
  if (node == nullptr || record.op == Op::write || record.op == Op::change) return 0;
  if (record.op == Op::append) return node->attributes.size;
  std::uint64_t names = 0;
  for (const auto& [folder, text] : node->names) {
    if (!folder->is_hidden) names += std::hash<std::string>()(fmt::format("{}/{}", folder->id(), text));
  }
  return names;
}

void Service::answer(const Client& client, const files::Request& request, link::ByteQueue& replies) {
  Answer answer;
  files::ReplyHead head;
  try {
    answer = files::is_change(request.head.op) ? change_once(client, request) : answer_query(client, request);
  } catch (const Error& error) {
    head.error = errno_of(error);
  }
  note_usage();
  if (!files::has_reply(request.head.op)) return;
  head.data_size = static_cast<std::uint32_t>(answer.data.size());
  head.count = answer.count;
  head.attributes = answer.attributes;
  replies.append({reinterpret_cast<const char*>(&head), sizeof head});
  replies.append(answer.data);
}

void Service::forget(const std::string& client) {
  open_files_.forget(client);
  journals_.erase(client);
  ::unlinkat(journals_folder_.get(), client.c_str(), 0);
  note_usage();
}

Service::Answer Service::answer_query(const Client& client, const files::Request& request) {
  const files::RequestHead& head = request.head;
  Answer answer;
  switch (head.op) {
    case Op::keep_open:
      open_files_.replace(client.name, nodes_in(request.data));
      break;
    case Op::close:
      open_files_.close(client.name, head.node);
      break;
    case Op::look_up: {
      const Node* found = require_folder(head.node).child(request.name);
      if (found == nullptr) refuse(request.name.size() > files::kMaxName ? ENAMETOOLONG : ENOENT);
      return {found->attributes};
    }
    case Op::open:
      open_files_.require_room(client.name);
      open_files_.open(client.name, require(head.node));
      return {require(head.node).attributes};
    case Op::read:
      answer.data =
          tree_.read(require(head.node), head.offset, std::min<std::size_t>(head.count, files::kMaxData));
      break;
    case Op::list: {
      const Node& folder = require_folder(head.node);
      answer.data = list_after(folder, request.name, head.count);
      answer.count = folder.names.empty() ? folder.id() : folder.names[0].folder->id();
      break;
    }
    case Op::sync:
      tree_.sync(require(head.node));
      break;
    case Op::measure:
      link::append_number(answer.data, tree_.space());
      break;
    default:
      return {require(head.node).attributes};
  }
  return answer;
}

Service::Answer Service::change_once(const Client& client, const files::Request& request) {
  if (client.read_only) refuse(EROFS);
  if (client.is_visitor()) return change_for_visitor(client, request);
  const files::RequestHead& head = request.head;
  const bool opens = head.op == Op::make && has(head, files::flag::kOpen);
  if (opens) open_files_.require_room(client.name);

  Journal& journal = journals_.try_emplace(client.name, journals_folder_, client.name).first->second;
  Journal::Record record = journal.at(head.slot);
  if (head.token == 0 || record.token != head.token || record.is_done == 0) {
    record = plan(request);
    journal.put(head.slot, record);
    try {
      record.count = static_cast<std::uint32_t>(carry_out(request, record.node));
    } catch (const Error&) {
      journal.put(head.slot, {});
      throw;
    }
    record.is_done = 1;
    journal.put(head.slot, record);
  }

  const bool needs_attributes = head.op == Op::make || head.op == Op::link || head.op == Op::change;
  if (!needs_attributes) return {.count = record.count};
  Node& node = require(record.node);
  if (opens) open_files_.open(client.name, node);
  return {node.attributes};
}

Service::Answer Service::change_for_visitor(const Client& client, const files::Request& request) {
  const files::RequestHead& head = request.head;
  if (has(head, files::flag::kDraft)) {
    if (head.op == Op::link) return {finish_draft(client, request).attributes};
    const Label label{tree_.unused_id(), S_IFREG | (head.mode & ALLPERMS), head.uid, head.gid};
    return {open_files_.make_draft(client.name, label).attributes};
  }
  const files::NodeId subject = plan(request).node;
  Answer answer{.count = carry_out(request, subject)};
  if (const Node* node = tree_.find(subject)) answer.attributes = node->attributes;
  return answer;
}

Node& Service::finish_draft(const Client& client, const files::Request& request) {
  Node& draft = require(request.head.node);
  Node& folder = require_folder(request.head.other);
  Node* drafts = tree_.held().child(client.name);
  if (drafts == nullptr) refuse(ENOENT);
  if (Node* replaced = folder.child(request.name)) {
    if (has(request.head, files::flag::kNoReplace)) refuse(EEXIST);
    open_files_.keep_if_open(*replaced);
  }
  tree_.rename(*drafts, std::to_string(draft.id()), folder, request.name);
  return draft;
}

Journal::Record Service::plan(const files::Request& request) {
  const files::RequestHead& head = request.head;
  Journal::Record record{.token = head.token, .node = head.node, .op = head.op};
  if (head.op == Op::make) record.node = tree_.unused_id();
  if (head.op == Op::remove || head.op == Op::rename) {
    const Node* named = require_folder(head.node).child(request.name);
    if (named == nullptr) refuse(ENOENT);
    record.node = named->id();
  }
  record.before = state_of(record);
  return record;
}

std::size_t Service::carry_out(const files::Request& request, files::NodeId subject) {
  const files::RequestHead& head = request.head;
  switch (head.op) {
    case Op::make:
      make(request, subject);
      break;
    case Op::write:
      return tree_.write(require(subject), head.offset, request.data);
    case Op::append:
      return tree_.write(require(subject), require(subject).attributes.size, request.data);
    case Op::change:
      change_attributes(head);
      break;
    case Op::link:
      if (require(subject).attributes.links == 0) refuse(ENOENT);
      tree_.link(require(subject), require_folder(head.other), request.name);
      break;
    case Op::remove:
      remove(request);
      break;
    default:
      rename(request);
  }
  return 0;
}

void Service::make(const files::Request& request, files::NodeId id) {
  const files::RequestHead& head = request.head;
  Node& folder = require_folder(head.node);
  Label label{.id = id, .mode = head.mode & (S_IFMT | ALLPERMS), .uid = head.uid, .gid = head.gid};
  const std::uint32_t type = label.mode & S_IFMT;
  if (type != S_IFREG && type != S_IFDIR && type != S_IFLNK && type != S_IFIFO && type != S_IFSOCK)
    refuse(EPERM);
  if (request.data.empty() == (type == S_IFLNK)) refuse(EINVAL);
  if (request.data.size() >= PATH_MAX) refuse(ENAMETOOLONG);
  if ((folder.attributes.mode & S_ISGID) != 0) {
    label.gid = folder.attributes.gid;
    if (type == S_IFDIR) label.mode |= S_ISGID;
  }
  tree_.make(folder, request.name, label, request.data);
}

void Service::change_attributes(const files::RequestHead& head) {
  namespace flag = files::flag;
  Node& node = require(head.node);
  if (has(head, flag::kSize)) tree_.resize(node, head.offset);
  Label label = node.label();
  if (has(head, flag::kMode)) label.mode = (label.mode & S_IFMT) | (head.mode & ALLPERMS);
  if (has(head, flag::kUid)) label.uid = head.uid;
  if (has(head, flag::kGid)) label.gid = head.gid;
  if (has(head, flag::kMode | flag::kUid | flag::kGid)) tree_.relabel(node, label);
  if (has(head, flag::kTimes)) tree_.set_times(node, head.accessed, head.modified);
}

void Service::remove(const files::Request& request) {
  Node& folder = require_folder(request.head.node);
  Node& node = *folder.child(request.name);
  if (node.is_folder() != has(request.head, files::flag::kFolder))
    refuse(node.is_folder() ? EISDIR : ENOTDIR);
  open_files_.keep_if_open(node);
  tree_.remove(folder, request.name);
}

void Service::rename(const files::Request& request) {
  Node& from = require_folder(request.head.node);
  Node& to = require_folder(request.head.other);
  if (has(request.head, files::flag::kExchange)) return tree_.exchange(from, request.name, to, request.data);
  if (Node* replaced = to.child(request.data)) {
    if (has(request.head, files::flag::kNoReplace)) refuse(EEXIST);
    open_files_.keep_if_open(*replaced);
  }
  tree_.rename(from, request.name, to, request.data);
}

// ESTALE makes a guest's kernel look the path up again.
Node& Service::require(files::NodeId id) {
  Node* node = tree_.find(id);
  if (node == nullptr) refuse(ESTALE);
  return *node;
}

Node& Service::require_folder(files::NodeId id) {
  Node& node = require(id);
  if (!node.is_folder()) refuse(ENOTDIR);
  return node;
}

// Only for listings. The limit rests on the count that each start makes anew.
void Service::note_usage() {
  const std::uint64_t used = tree_.space().used_bytes;
  if (used != noted_usage_ && ::pwrite(usage_file_.get(), &used, sizeof used, 0) > 0) noted_usage_ = used;
}

}  // namespace paddock::volume
