-- Records what the meshscale filter does, as far as Lua can: it cannot share a count between workers,
-- see a reset or report on a timer, so it does less work than the real filter.
local by_callee, by_depth, in_flight = {}, {}, 0

local function now(handle)
  return tonumber(handle:timestampString(EnvoyTimestampResolution.MICROSECOND))
end

function envoy_on_request(handle)
  local callee = handle:headers():get(":authority")
  handle:streamInfo():dynamicMetadata():set("rival", "open", { now(handle), in_flight, callee })
  in_flight = in_flight + 1
end

function envoy_on_response(handle)
  local began, depth, callee = unpack(handle:streamInfo():dynamicMetadata():get("rival").open)
  local latency, headers = math.max(now(handle) - began, 1), handle:headers()
  in_flight = in_flight - 1
  local tally = by_callee[callee] or { arrivals = 0, errors = 0, buckets = {} }
  by_callee[callee] = tally
  tally.arrivals = tally.arrivals + 1
  if tonumber(headers:get(":status")) >= 500 then
    tally.errors = tally.errors + 1
  elseif headers:get("content-type") ~= "text/event-stream" then
    local bucket = math.floor(math.log(latency) * 100)
    tally.buckets[bucket] = (tally.buckets[bucket] or 0) + 1
    by_depth[depth] = (by_depth[depth] or 0) + latency
  end
end
