#include "guest/jobs.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <thread>

namespace paddock::guest {
namespace {

constexpr std::size_t kMaxJobs = 600;
constexpr std::size_t kMaxQueued = 512 * kKiB;

// Programs can tell the usual causes apart.
Error explain(const Error& error) {
  const auto as = [&](ErrorKind kind, const char* reason) {
    return Error(kind, "{}", error.what()).with("reason", reason);
  };
  switch (error.cause()) {
    case 0:
      return error;
    case ENOENT:
      return as(ErrorKind::not_found, "no_such_path");
    case EACCES:
    case EPERM:
    case EROFS:
      return as(ErrorKind::forbidden, "permission_denied");
    case ENOSPC:
    case EDQUOT:
      return as(ErrorKind::failed_precondition, "disk_full");
    case EEXIST:
    case ENOTEMPTY:
      return as(ErrorKind::conflict, "already_exists");
    default:
      return as(ErrorKind::invalid, "");
  }
}

}  // namespace

sys::Fd make_event() {
  return sys::Fd(sys::check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an event"));
}

void signal_event(int event) { ::eventfd_write(event, 1); }

void Job::require_caller() const {
  if (is_abandoned_) throw Error(ErrorKind::unavailable, "the caller has gone");
}

std::string Job::read() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !input_.empty() || input_ended_ || is_abandoned_; });
  require_caller();
  if (input_.empty()) return "";
  if (input_bytes_ >= kMaxQueued) signal_event(wake_up_);
  std::string bytes = std::move(input_.front());
  input_.pop_front();
  input_bytes_ -= bytes.size();
  return bytes;
}

void Job::send(link::MessageType type, std::string payload) {
  if (payload.size() > link::Channel::kMaxMessage)
    throw Error(ErrorKind::invalid, "the answer would be too large");
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return output_bytes_ < kMaxQueued || is_abandoned_; });
  require_caller();
  output_bytes_ += payload.size();
  output_.push_back({type, std::move(payload)});
  lock.unlock();
  signal_event(wake_up_);
}

void Job::wait_until_readable(int fd) {
  std::unique_lock lock(mutex_);
  require_caller();
  if (!abandoned_event_) abandoned_event_ = make_event();
  std::array<pollfd, 2> waits{{{fd, POLLIN, 0}, {abandoned_event_.get(), POLLIN, 0}}};
  lock.unlock();
  ::poll(waits.data(), waits.size(), -1);
}

void Job::finish(std::optional<Error> error) {
  {
    const std::scoped_lock lock(mutex_);
    is_finished_ = true;
    error_ = std::move(error);
  }
  signal_event(wake_up_);
}

Jobs::Jobs(Poller& poller)
    : wake_ups_(poller, make_event(), EPOLLIN | EPOLLET, [this] {
        std::erase_if(running_, [](Running& one) { return !exchange(*one.job, *one.channel); });
      }) {}

void Jobs::start(const std::shared_ptr<link::Channel>& channel, std::function<void(Job&)> work) {
  if (running_.size() >= kMaxJobs)
    throw Error(ErrorKind::rate_limited, "the sandbox is busy with {} requests about files", kMaxJobs);
  const auto job = std::make_shared<Job>(wake_ups_.fd());
  exchange(*job, *channel);
  // Nothing to join: the agent never ends.
  std::thread([job, work = std::move(work)] {
    std::optional<Error> failure;
    try {
      work(*job);
    } catch (const Error& error) {
      failure = explain(error);
    } catch (const fs::filesystem_error& error) {
      failure = explain(Error::system(error.code().value(), "use " + sys::quote(error.path1().native())));
    } catch (const std::exception& error) {
      failure = Error(ErrorKind::internal, "the guest's agent failed: {}", sys::quote(error.what()));
    }
    job->finish(std::move(failure));
  }).detach();
  running_.push_back({job, channel});
  channel->on_change = [this, job, caller = channel.get()] {
    if (!exchange(*job, *caller) && caller->closed()) signal_event(wake_ups_.fd());
  };
}

bool Jobs::exchange(Job& job, link::Channel& channel) {
  const std::scoped_lock lock(job.mutex_);
  bool has_news = false;
  while (job.input_bytes_ < kMaxQueued && !job.input_ended_) {
    std::optional<link::Message> message = channel.receive();
    if (!message) break;
    has_news = true;
    job.input_ended_ = message->type == link::MessageType::end;
    job.input_bytes_ += message->payload.size();
    if (!job.input_ended_) job.input_.push_back(std::move(message->payload));
  }
  for (; !job.output_.empty() && channel.unsent() < kMaxQueued; job.output_.pop_front()) {
    has_news = true;
    channel.send(job.output_.front().type, job.output_.front().payload);
    job.output_bytes_ -= job.output_.front().payload.size();
  }
  if (channel.closed() && !std::exchange(job.is_abandoned_, true)) {
    has_news = true;
    if (job.abandoned_event_) signal_event(job.abandoned_event_.get());
  }
  if (has_news) job.changed_.notify_one();
  if (!job.is_finished_ || !job.output_.empty()) return true;
  if (job.error_) link::send_error(channel, *job.error_);
  channel.finish();
  return false;
}

}  // namespace paddock::guest
