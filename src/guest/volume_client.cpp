#include "guest/volume_client.h"

#include "link/bytes.h"
#include "sys/error.h"

namespace paddock::guest {
namespace {

// Nothing can kill a program that waits for a reply, so a volume that stays away must fail in the end.
constexpr Duration kVolumePatience = 1min;

}  // namespace

VolumeClient::VolumeClient(Poller& poller) : poller_(poller) { await_server(); }

void VolumeClient::attach(const std::shared_ptr<link::Channel>& channel, std::uint64_t first_token) {
  detach();
  channel_ = channel;
  channel_->on_change = [this] { receive(); };
  next_token_ = first_token;
  std::string nodes;
  for (const auto& [node, count] : open_) link::append_number(nodes, node);
  nodes.resize(std::min(nodes.size(), files::kMaxData));
  channel_->send(link::MessageType::data,
                 files::encode({.head = {.op = files::Op::keep_open}, .data = nodes}));
  // Its reply shows that the server is back.
  ask({.head = {.op = files::Op::stat, .node = files::kRoot}}, [](const files::Reply&) {});
}

void VolumeClient::detach() {
  if (const auto channel = std::exchange(channel_, nullptr)) {
    channel->on_change = nullptr;
    channel->cancel();
  }
  input_ = {};
  sent_ = 0;
}

void VolumeClient::await_server() {
  if (patience_) return;
  patience_.emplace(poller_, kVolumePatience, [this] {
    is_overdue_ = true;
    send_more();
  });
}

void VolumeClient::ask(const files::Request& request, Done done) {
  Pending& added = pending_.emplace_back(Pending{request.head, std::string(request.name), std::move(done)});
  added.rest.append(request.data);
  added.head.name_size = static_cast<std::uint16_t>(request.name.size());
  added.head.data_size = static_cast<std::uint32_t>(request.data.size());
  send_more();
}

void VolumeClient::send_more() {
  if (!channel_ && is_overdue_) fail_all(EIO);
  // Replies come in order, so no two that are unanswered share a slot.
  for (; channel_ && sent_ < std::min(pending_.size(), files::kSlots); ++sent_) {
    files::RequestHead& head = pending_[sent_].head;
    if (head.token == 0) {
      head.token = ++next_token_;
      head.slot = static_cast<std::uint8_t>(next_slot_++ % files::kSlots);
    }
    channel_->send(link::MessageType::data, {reinterpret_cast<const char*>(&head), sizeof head},
                   pending_[sent_].rest);
  }
}

void VolumeClient::fail_all(int error) {
  detach();
  for (const Pending& request : std::exchange(pending_, {})) request.done({.head = {.error = error}});
}

void VolumeClient::note_close(files::NodeId node) {
  if (--open_[node] > 0) return;
  open_.erase(node);
  if (channel_)
    channel_->send(link::MessageType::data, files::encode({.head = {.op = files::Op::close, .node = node}}));
}

void VolumeClient::receive() {
  bool is_over = channel_->closed();
  try {
    while (const std::optional<link::Message> message = channel_->receive()) {
      is_over = is_over || message->type != link::MessageType::data;
      input_.append(message->payload);
      take_replies();
    }
  } catch (const Error&) {
    is_over = true;
  }
  if (is_over) {
    detach();
    await_server();
  }
  send_more();
}

void VolumeClient::take_replies() {
  while (const std::optional<files::Reply> reply = files::parse_reply(input_.view())) {
    if (sent_ == 0) throw Error(ErrorKind::protocol, "a reply to nothing");
    patience_.reset();
    is_overdue_ = false;
    const Done done = std::move(pending_.front().done);
    pending_.pop_front();
    --sent_;
    done(*reply);
    input_.drop(reply->size());
  }
}

}  // namespace paddock::guest
