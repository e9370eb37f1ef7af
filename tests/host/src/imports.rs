//! The host calls that the filter may make, with Envoy's behaviour. Any other call traps.

use meshscale_report::Report;
use wasmtime::{Caller, Extern, InstancePre, Linker, Memory, Module, Result, Val};

use crate::vm::{State, Timer};

const NOT_FOUND: u32 = 1;
const BAD_ARGUMENT: u32 = 2;
const CAS_MISMATCH: u32 = 8;
const INTERNAL_FAILURE: u32 = 10;

/// One call in progress. Its error is the status that the module gets.
struct Call<'a> {
    caller: Caller<'a, State>,
    memory: Memory,
    arguments: Vec<u64>,
}

type Import = fn(&mut Call) -> Result<(), u32>;

const IMPORTS: [(&str, Import); 14] = [
    ("proxy_define_metric", define_metric),
    ("proxy_get_buffer_bytes", get_buffer),
    ("proxy_get_current_time_nanoseconds", get_time),
    ("proxy_get_header_map_value", |call| get_attribute(call, 1)),
    ("proxy_get_metric", get_metric),
    ("proxy_get_property", |call| get_attribute(call, 0)),
    ("proxy_get_shared_data", get_shared_data),
    ("proxy_http_call", http_call),
    ("proxy_increment_metric", |call| change_metric(call, u64::wrapping_add)),
    ("proxy_log", log),
    ("proxy_record_metric", |call| change_metric(call, |_, value| value)),
    ("proxy_set_effective_context", |_| Ok(())),
    ("proxy_set_shared_data", set_shared_data),
    ("proxy_set_tick_period_milliseconds", set_tick_period),
];

pub(crate) fn link(module: &Module) -> Result<InstancePre<State>> {
    let mut linker = Linker::<State>::new(module.engine());
    for (name, import) in IMPORTS {
        let wanted =
            module.imports().find(|wanted| wanted.name() == name).expect("the filter uses each import");
        linker.func_new(
            "env",
            name,
            wanted.ty().unwrap_func().clone(),
            move |mut caller, arguments, results| {
                let memory =
                    caller.get_export("memory").and_then(Extern::into_memory).expect("the filter has memory");
                let widen = |value: &Val| {
                    value.i64().map_or_else(|| (value.unwrap_i32() as u32).into(), |value| value as u64)
                };
                let mut call = Call { caller, memory, arguments: arguments.iter().map(widen).collect() };
                results[0] =
                    Val::I32(call.fault(name).and_then(|()| import(&mut call)).err().unwrap_or(0) as i32);
                Ok(())
            },
        )?;
    }
    linker.define_unknown_imports_as_traps(module)?;
    linker.instantiate_pre(module)
}

impl Call<'_> {
    fn world(&self) -> std::cell::RefMut<'_, crate::World> {
        self.caller.data().world.borrow_mut()
    }

    /// Any call may fail with any status, but for the two that the SDK makes itself: those fail only as
    /// they can in Envoy.
    fn fault(&self, name: &str) -> Result<(), u32> {
        self.world().host_calls += 1;
        match (self.world().faults.pop_front().unwrap_or(0), name) {
            (0, _) | (_, "proxy_set_effective_context") => Ok(()),
            (status, "proxy_http_call") if status != BAD_ARGUMENT => Err(INTERNAL_FAILURE),
            (status, _) => Err(status),
        }
    }

    /// The bytes whose address and length are two arguments from `index` on.
    fn bytes(&self, index: usize) -> Vec<u8> {
        self.memory.data(&self.caller)[self.arguments[index] as usize..][..self.arguments[index + 1] as usize]
            .to_vec()
    }

    fn write(&mut self, index: usize, bytes: &[u8]) {
        self.memory
            .write(&mut self.caller, self.arguments[index] as usize, bytes)
            .expect("the address is valid");
    }

    /// Copies bytes into the module, and gives it their address and length.
    fn hand_over(&mut self, index: usize, bytes: &[u8]) {
        let malloc =
            self.caller.get_export("malloc").and_then(Extern::into_func).expect("the filter has malloc");
        let malloc = malloc.typed::<u32, u32>(&self.caller).expect("malloc takes a size");
        let address = malloc.call(&mut self.caller, bytes.len() as u32).expect("malloc does not trap");
        self.memory.write(&mut self.caller, address as usize, bytes).expect("malloc gives valid memory");
        self.write(index, &address.to_le_bytes());
        self.write(index + 1, &(bytes.len() as u32).to_le_bytes());
    }
}

fn log(call: &mut Call) -> Result<(), u32> {
    let line = String::from_utf8(call.bytes(1)).expect("the filter logs text");
    call.world().log.push(line);
    Ok(())
}

fn get_time(call: &mut Call) -> Result<(), u32> {
    let nanos = call.world().now.wrapping_mul(1_000);
    call.write(0, &nanos.to_le_bytes());
    Ok(())
}

fn set_tick_period(call: &mut Call) -> Result<(), u32> {
    let (period, state) = (call.arguments[0] * 1_000, call.caller.data_mut());
    assert!(period > 0, "a period of 0 stops the timer");
    state.timers.insert(state.context, Timer { period, left: period });
    Ok(())
}

fn get_buffer(call: &mut Call) -> Result<(), u32> {
    let buffer = call.caller.data().buffer.iter().skip(call.arguments[1] as usize);
    let bytes: Vec<u8> = buffer.take(call.arguments[2] as usize).copied().collect();
    call.hand_over(3, &bytes);
    Ok(())
}

fn get_attribute(call: &mut Call, index: usize) -> Result<(), u32> {
    let name = String::from_utf8_lossy(&call.bytes(index)).replace('\0', ".");
    let state = call.caller.data();
    let own = state.attributes.get(&state.context).and_then(|attributes| attributes.0.get(&name)).cloned();
    let value = own.or_else(|| call.world().node.0.get(&name).cloned()).ok_or(NOT_FOUND)?;
    call.hand_over(index + 2, &value);
    Ok(())
}

fn get_shared_data(call: &mut Call) -> Result<(), u32> {
    let (value, version) = call.world().shared_data.get(&call.bytes(0)).cloned().ok_or(NOT_FOUND)?;
    call.hand_over(2, &value);
    call.write(4, &version.to_le_bytes());
    Ok(())
}

fn set_shared_data(call: &mut Call) -> Result<(), u32> {
    let (key, expected, mut world) = (call.bytes(0), call.arguments[4] as u32, call.world());
    if world.shared_data.get(&key).is_some_and(|&(_, version)| expected != 0 && expected != version) {
        return Err(CAS_MISMATCH);
    }
    let version = world.next_id();
    world.shared_data.insert(key, (call.bytes(2), version));
    Ok(())
}

fn define_metric(call: &mut Call) -> Result<(), u32> {
    let name = call.bytes(1);
    let known = call.world().gauges.iter().position(|(known, _)| *known == name);
    let id = known.unwrap_or_else(|| {
        let gauges = &mut call.world().gauges;
        gauges.push((name, 0));
        gauges.len() - 1
    });
    call.write(3, &(id as u32).to_le_bytes());
    Ok(())
}

fn get_metric(call: &mut Call) -> Result<(), u32> {
    let value = call.world().gauges[call.arguments[0] as usize].1;
    call.write(1, &value.to_le_bytes());
    Ok(())
}

fn change_metric(call: &mut Call, change: fn(u64, u64) -> u64) -> Result<(), u32> {
    let value = &mut call.world().gauges[call.arguments[0] as usize].1;
    *value = change(*value, call.arguments[1]);
    Ok(())
}

fn http_call(call: &mut Call) -> Result<(), u32> {
    let report = Report::from_bytes(&call.bytes(4)).expect("the scaler would accept every report");
    call.world().reports.push(report);
    let token = call.world().next_id();
    let state = call.caller.data_mut();
    state.calls.push((state.context, token));
    call.write(9, &token.to_le_bytes());
    Ok(())
}
