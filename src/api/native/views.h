#pragma once

#include "api/paging.h"

// Records, as SPACE's API shows them.
namespace paddock::api::native {

json::object view(const model::Sandbox& sandbox);
json::object view(const control::OperationStatus& status);
json::object view(const control::IssuedSession& issued);
json::object view(const model::ProcessInfo& process);
json::object view(const model::Secret& secret);
json::object view(const model::EgressEntry& entry);
json::object view(const model::Snapshot& snapshot);
json::object view(const model::Event& event);
json::object view(const control::Usage& usage);
json::value time_view(const std::optional<Time>& time);

template <class Record>
json::object page_view(const Paging& paging, const control::Page<Record>& page) {
  json::array data;
  for (const Record& record : page.records) data.push_back(view(record));
  return paging.page(std::move(data), position_after(page));
}

// The 202 for a request that began an operation.
http::Response accepted(const control::OperationStatus& status);

// Server-Timing's form of the time spent waiting for the guest alone.
std::string guest_timing(Duration duration);

}  // namespace paddock::api::native
