# Finding devices.

define(
  "devices",
  ggml_backend_load_all(),
  ggml_backend_dev_count(),
  ggml_backend_dev_get(index),
  ggml_backend_dev_by_name(name),
  ggml_backend_dev_by_type(type),
  ggml_backend_dev_name(device),
  ggml_backend_dev_description(device),
  ggml_backend_dev_type(device),
  ggml_backend_dev_supports_op(device, op),
  ggml_backend_dev_supports_buft(device, buft),
  ggml_backend_dev_buffer_type(device),
  ggml_backend_dev_host_buffer_type(device),
  ggml_backend_dev_init(device, params = NULL),
  ggml_backend_init_by_name(name, params = NULL),
  ggml_backend_init_by_type(type, params = NULL),
  ggml_backend_init_best(),
  ggml_backend_reg_count(),
  ggml_backend_reg_get(index),
  ggml_backend_reg_by_name(name),
  ggml_backend_reg_name(reg),
  ggml_backend_reg_dev_count(reg),
  ggml_backend_reg_dev_get(reg, index),
  ggml_vulkan_device_count(),
  ggml_vulkan_device_description(device = 0L),
  ggml_vulkan_device_memory(device = 0L),
  ggml_vulkan_init(device = 0L)
)

ggml_backend_dev_memory <- function(device) {
  unlist(invoke("devices", "device_memory", list(device = device)))
}

ggml_backend_dev_get_props <- function(device) {
  memory <- ggml_backend_dev_memory(device)
  list(
    name = ggml_backend_dev_name(device),
    description = ggml_backend_dev_description(device),
    memory_free = memory[["free"]],
    memory_total = memory[["total"]],
    type = ggml_backend_dev_type(device),
    device_id = "",
    # This package offers none of these on any device.
    caps = c(async = FALSE, host_buffer = FALSE, buffer_from_host_ptr = FALSE, events = FALSE)
  )
}

ggml_vulkan_available <- function() ggml_vulkan_device_count() > 0

ggml_vulkan_list_devices <- function() {
  lapply(seq_len(ggml_vulkan_device_count()) - 1L, function(index) {
    memory <- ggml_vulkan_device_memory(index)
    name <- ggml_vulkan_device_description(index)
    list(index = index, name = name, free_memory = memory$free, total_memory = memory$total)
  })
}

ggml_vulkan_status <- function() {
  devices <- ggml_vulkan_list_devices()
  cat("Vulkan devices: ", length(devices), "\n", sep = "")
  for (device in devices) {
    gigabytes <- c(device$free_memory, device$total_memory) / 1e9
    cat(sprintf("%d: %s, with %.2f of %.2f GB free\n", device$index, device$name, gigabytes[1], gigabytes[2]))
  }
}
