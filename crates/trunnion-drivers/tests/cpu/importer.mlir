#layout = #hal.pipeline.layout<bindings = [#hal.pipeline.binding<storage_buffer>]>
hal.executable.source public @importer {
  hal.executable.export public @call ordinal(0) layout(#layout)
  builtin.module {
    func.func private @from_a_plugin(i32)
    func.func @call() {
      %zero = arith.constant 0 : i32
      func.call @from_a_plugin(%zero) : (i32) -> ()
      return
    }
  }
}
