#include "guest/service.h"

#include "guest/connections.h"
#include "guest/identity.h"
#include "guest/ports.h"
#include "guest/quiesce.h"
#include "guest/stats.h"
#include "link/protocol.h"

namespace paddock::guest {

void Service::accept(const std::shared_ptr<link::Channel>& channel) {
  const std::size_t expected = channel->method() == link::method::kInput ? 2 : 1;
  const auto messages = std::make_shared<std::vector<link::Message>>();
  const auto collect = [this, weak = std::weak_ptr(channel), expected, messages] {
    const auto caller = weak.lock();
    if (caller->closed()) return;
    try {
      while (messages->size() < expected) {
        auto message = caller->receive();
        if (!message) return;
        messages->push_back(std::move(*message));
      }
      caller->on_change = nullptr;
      dispatch(caller, std::move(*messages));
    } catch (const Error& error) {
      link::send_error(*caller, error);
    } catch (const std::exception& error) {
      link::send_error(*caller, Error(ErrorKind::internal, "the guest's agent failed: {}", error.what()));
    }
  };
  channel->on_change = collect;
  collect();
}

void Service::identify(link::Identity identity) {
  refresh_clock_and_entropy(identity);
  if (identity.sandbox_id != sandbox_id_) {
    assume_names(identity);
    processes_.begin_sandbox(identity.defaults);
    sandbox_id_ = identity.sandbox_id;
  }
  if (identity.connections_are_lost) reset_outside_connections();
  if (identity.authority) trust_.add(*identity.authority);
  identity.env.insert(processes_.defaults().env.begin(), processes_.defaults().env.end());
  if (identity.has_network) identity.env.merge(Trust::variables());
  publish_environment(identity.env);
  processes_.set_environment(std::move(identity.env));
  processes_.set_limits(identity.cpu_limit, identity.withheld_mib);
}

void Service::dispatch(const std::shared_ptr<link::Channel>& channel, std::vector<link::Message> messages) {
  namespace method = link::method;
  const std::string& name = channel->method();
  const std::string& payload = messages.at(0).payload;

  if (name == method::kAttach) {
    const auto request = sys::decode<model::AttachRequest>(payload);
    processes_.find_or_start(request).attach(channel, request);
  } else if (name == method::kIdentify) {
    identify(sys::decode<link::Identity>(payload));
    link::send_reply(*channel, link::Nothing{});
  } else if (name == method::kList) {
    link::send_reply(*channel, processes_.list(sys::decode<model::ProcessQuery>(payload)));
  } else if (name == method::kGet) {
    const Process& process = processes_.find(sys::decode<link::ProcessName>(payload).process_id);
    if (process.failed_to_start()) throw Error(ErrorKind::not_found, "the process never started");
    link::send_reply(*channel, process.info());
  } else if (name == method::kSignal) {
    const auto request = sys::decode<model::SignalRequest>(payload);
    processes_.find_to_act_on(request.process_id).signal(request);
    link::send_reply(*channel, link::Nothing{});
  } else if (name == method::kInput) {
    const auto request = sys::decode<model::InputRequest>(payload);
    processes_.find_to_act_on(request.process_id)
        .input()
        .write(channel, request, std::move(messages.at(1).payload));
  } else if (name.starts_with("volume/")) {
    volumes_.accept(channel, payload);
  } else if (name == method::kSettle) {
    keep_hosts_file();
    volumes_.settle(channel);
  } else if (name == method::kPing) {
    link::send_reply(*channel, link::Nothing{});
  } else if (name == method::kActivity) {
    const std::optional<Duration> idle = processes_.idle_time();
    link::send_reply(*channel, link::CommandActivity{idle ? std::optional(*idle / 1ms) : std::nullopt});
  } else if (name == method::kResize) {
    const auto request = sys::decode<model::ResizeRequest>(payload);
    processes_.find_to_act_on(request.process_id).resize(request.size);
    link::send_reply(*channel, link::Nothing{});
  } else if (name == method::kConnect) {
    relay_port(poller_, channel, sys::decode<link::PortRequest>(payload));
  } else if (name == method::kStats) {
    link::send_reply(*channel, measure_stats());
  } else if (!dispatch_to_thread(channel, payload)) {
    throw Error(ErrorKind::failed_precondition, "this sandbox's agent has no method {}", sys::quote(name));
  }
}

bool Service::dispatch_to_thread(const std::shared_ptr<link::Channel>& channel, const std::string& payload) {
  namespace method = link::method;
  const std::string& name = channel->method();
  if (name == method::kFiles) {
    const auto request = sys::decode<model::FileRequest>(payload);
    jobs_.start(channel, [this, request, account = processes_.account(request.user)](Job& job) {
      work_on_files(job, account, request, replays_);
    });
  } else if (name == method::kWatch) {
    const auto request = sys::decode<model::WatchRequest>(payload);
    jobs_.start(channel, [request, account = processes_.account(request.user)](Job& job) {
      stream_file_events(job, account, request);
    });
  } else if (name == method::kKeptWatch) {
    const auto request = sys::decode<model::KeptWatchRequest>(payload);
    jobs_.start(channel, [this, request, account = processes_.account(request.watch.user)](Job& job) {
      job.reply(kept_watches_.answer(account, request));
    });
  } else if (name == method::kChanges) {
    const auto request = sys::decode<model::ChangeRequest>(payload);
    jobs_.start(channel, [this, request, account = processes_.account(request.user)](Job& job) {
      job.reply(changes_.answer(account, request));
    });
  } else if (name == method::kQuiesce) {
    keep_hosts_file();
    jobs_.start(channel, [this](Job& job) {
      quiesce(scratch_);
      job.reply(link::Nothing{});
    });
  } else {
    return false;
  }
  return true;
}

}  // namespace paddock::guest
