//! Calls to the host that cannot panic.
//!
//! The SDK's own wrappers panic on any status that they do not expect, and allocate for each property path.

use meshscale_report::{Gauge, Gauges, Micros};
use proxy_wasm::types::{BufferType, LogLevel, MapType, MetricType};

const OK: u32 = 0;
const NOT_FOUND: u32 = 1;

mod abi {
    use super::{BufferType, LogLevel, MapType, MetricType};

    /// Where the host writes the address of bytes that it has copied into our memory.
    type Data<'a> = &'a mut *mut u8;

    #[link(wasm_import_module = "env")]
    unsafe extern "C" {
        pub safe fn proxy_get_current_time_nanoseconds(time: &mut u64) -> u32;
        pub safe fn proxy_set_tick_period_milliseconds(period: u32) -> u32;
        pub safe fn proxy_get_metric(id: u32, value: &mut u64) -> u32;
        pub safe fn proxy_record_metric(id: u32, value: u64) -> u32;
        pub safe fn proxy_increment_metric(id: u32, change: i64) -> u32;
        pub safe fn proxy_get_buffer_bytes(
            buffer: BufferType,
            start: usize,
            limit: usize,
            data: Data,
            size: &mut usize,
        ) -> u32;
        pub fn proxy_log(level: LogLevel, text: *const u8, length: usize) -> u32;
        pub fn proxy_define_metric(kind: MetricType, name: *const u8, length: usize, id: &mut u32) -> u32;
        pub fn proxy_get_property(path: *const u8, length: usize, data: Data, size: &mut usize) -> u32;
        pub fn proxy_get_header_map_value(
            map: MapType,
            name: *const u8,
            length: usize,
            data: Data,
            size: &mut usize,
        ) -> u32;
        pub fn proxy_get_shared_data(
            key: *const u8,
            length: usize,
            data: Data,
            size: &mut usize,
            version: &mut u32,
        ) -> u32;
        pub fn proxy_set_shared_data(
            key: *const u8,
            length: usize,
            value: *const u8,
            size: usize,
            version: u32,
        ) -> u32;
    }
}

// SAFETY, for each call below: the host only reads the slice that it is given, during the call.

/// Takes over the bytes that a call returns, or gives its status.
fn receive(call: impl FnOnce(&mut *mut u8, &mut usize) -> u32) -> Result<Vec<u8>, u32> {
    let (mut data, mut size) = (std::ptr::null_mut(), 0);
    match call(&mut data, &mut size) {
        OK if data.is_null() => Ok(Vec::new()),
        // SAFETY: the host got exactly `size` bytes from the SDK's allocator, and filled them.
        OK => Ok(unsafe { Vec::from_raw_parts(data, size, size) }),
        status => Err(status),
    }
}

pub fn now() -> Option<Micros> {
    let mut nanos = 0;
    (abi::proxy_get_current_time_nanoseconds(&mut nanos) == OK).then_some(nanos / 1_000)
}

pub fn set_tick_period(micros: u64) {
    abi::proxy_set_tick_period_milliseconds(micros.div_ceil(1_000).max(1) as u32);
}

pub fn log(level: LogLevel, text: &str) {
    unsafe { abi::proxy_log(level, text.as_ptr(), text.len()) };
}

pub fn buffer(buffer: BufferType, size: usize) -> Option<Vec<u8>> {
    receive(|data, length| abi::proxy_get_buffer_bytes(buffer, 0, size, data, length)).ok()
}

pub fn header(map: MapType, name: &str) -> Option<Vec<u8>> {
    receive(|data, size| unsafe {
        abi::proxy_get_header_map_value(map, name.as_ptr(), name.len(), data, size)
    })
    .ok()
}

/// The parts of `path` are separated by NUL.
pub fn property(path: &str) -> Option<Vec<u8>> {
    receive(|data, size| unsafe { abi::proxy_get_property(path.as_ptr(), path.len(), data, size) }).ok()
}

pub fn text_property(path: &str) -> Option<String> {
    String::from_utf8(property(path)?).ok()
}

pub fn integer_property(path: &str) -> Option<u64> {
    Some(u64::from_le_bytes(property(path)?.try_into().ok()?))
}

/// A message that all of a proxy's VMs can read, as it was at one moment.
pub struct Shared<T> {
    key: String,
    version: Option<u32>,
    pub value: T,
}

impl<T: prost::Message + Default> Shared<T> {
    /// `None` if the host fails. A value never written, or not understood, reads as the default.
    pub fn read(key: String) -> Option<Self> {
        let mut version = 0;
        match receive(|data, size| unsafe {
            abi::proxy_get_shared_data(key.as_ptr(), key.len(), data, size, &mut version)
        }) {
            Ok(bytes) => {
                Some(Self { key, version: Some(version), value: T::decode(&*bytes).unwrap_or_default() })
            }
            Err(NOT_FOUND) => Some(Self { key, version: None, value: T::default() }),
            Err(_) => None,
        }
    }

    pub fn exists(&self) -> bool {
        self.version.is_some()
    }

    /// Returns false, and changes nothing, if another VM has written since the read.
    pub fn write(&self) -> bool {
        let (key, bytes) = (&self.key, self.value.encode_to_vec());
        // Version 0 would overwrite a key that another VM has just made; any other is refused.
        let version = self.version.unwrap_or(u32::MAX);
        OK == unsafe {
            abi::proxy_set_shared_data(key.as_ptr(), key.len(), bytes.as_ptr(), bytes.len(), version)
        }
    }
}

/// Envoy's gauges: atomic, and far cheaper than shared data.
pub struct HostGauges([Option<u32>; Gauge::COUNT]);

impl HostGauges {
    pub fn define() -> Self {
        Self(std::array::from_fn(|index| {
            let (name, mut id) = (format!("meshscale_internal_{index}"), 0);
            let status =
                unsafe { abi::proxy_define_metric(MetricType::Gauge, name.as_ptr(), name.len(), &mut id) };
            (status == OK).then_some(id)
        }))
    }

    fn id(&self, gauge: Gauge) -> Option<u32> {
        *self.0.get(gauge.index())?
    }
}

impl Gauges for HostGauges {
    fn get(&self, gauge: Gauge) -> u64 {
        let mut value = 0;
        if let Some(id) = self.id(gauge) {
            abi::proxy_get_metric(id, &mut value);
        }
        value
    }

    fn set(&mut self, gauge: Gauge, value: u64) {
        if let Some(id) = self.id(gauge) {
            abi::proxy_record_metric(id, value);
        }
    }

    fn add(&mut self, gauge: Gauge, change: i64) {
        if let Some(id) = self.id(gauge) {
            abi::proxy_increment_metric(id, change);
        }
    }
}
