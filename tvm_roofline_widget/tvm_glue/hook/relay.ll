; Stands in for a kernel that C++ calls behind the VM's back, and tells this thread's hook of each
; call as the VM would. With no hook, it only passes the call on. kv_cache.py fills in the fields.

; kernel, name, library, pthread_getspecific, its key, and null or a function that does the telling
%Relay = type { ptr, i64, i64, ptr, i64, ptr }

define internal i32 @relay(ptr %self, ptr %args, i32 %n, ptr %result) noinline {
entry:
  %event = alloca [68 x %Any]
  %answer = alloca %Any
  %fields.at = getelementptr i8, ptr %self, i32 $data_offset
  %r = load ptr, ptr %fields.at
  %name.at = getelementptr %Relay, ptr %r, i32 0, i32 1
  %library.at = getelementptr %Relay, ptr %r, i32 0, i32 2
  %get.at = getelementptr %Relay, ptr %r, i32 0, i32 3
  %key.at = getelementptr %Relay, ptr %r, i32 0, i32 4
  %kernel = load ptr, ptr %r
  %get = load ptr, ptr %get.at
  %key = load i64, ptr %key.at
  %hook = call ptr %get(i64 %key)
  %alone = icmp eq ptr %hook, null
  %many = icmp ugt i32 %n, 64
  %unseen = or i1 %alone, %many
  %teller.at = getelementptr %Relay, ptr %r, i32 0, i32 5
  %teller = load ptr, ptr %teller.at
  %delegates = icmp ne ptr %teller, null
  %silent = or i1 %unseen, %delegates
  br i1 %silent, label %pass, label %head
pass:
  %next = select i1 %unseen, ptr %kernel, ptr %teller
  %passed = call i32 @invoke(ptr %next, ptr %args, i32 %n, ptr %result)
  ret i32 %passed
head:
  %name = load i64, ptr %name.at
  %library = load i64, ptr %library.at
  %callee = insertvalue %Any { i32 1, i32 0, i64 0 }, i64 %library, 2
  %text = insertvalue %Any { i32 8, i32 0, i64 0 }, i64 %name, 2
  %event.1 = getelementptr %Any, ptr %event, i32 1
  %event.2 = getelementptr %Any, ptr %event, i32 2
  %event.3 = getelementptr %Any, ptr %event, i32 3
  %event.4 = getelementptr %Any, ptr %event, i32 4
  store %Any %callee, ptr %event
  store %Any %text, ptr %event.1
  store %Any { i32 2, i32 0, i64 1 }, ptr %event.2
  store %Any zeroinitializer, ptr %event.3
  store %Any zeroinitializer, ptr %answer
  %values = add i32 %n, 4
  br label %each
each:
  %i = phi i32 [ 0, %head ], [ %i.next, %copy ]
  %more = icmp slt i32 %i, %n
  br i1 %more, label %copy, label %before
copy:
  %from = getelementptr %Any, ptr %args, i32 %i
  %to = getelementptr %Any, ptr %event.4, i32 %i
  %value = load volatile %Any, ptr %from
  store %Any %value, ptr %to
  %i.next = add i32 %i, 1
  br label %each
before:
  %told = call i32 @invoke(ptr %hook, ptr %event, i32 %values, ptr %answer)
  %ready = icmp eq i32 %told, 0
  br i1 %ready, label %run, label %failed
run:
  %ran = call i32 @invoke(ptr %kernel, ptr %args, i32 %n, ptr %result)
  %fine = icmp eq i32 %ran, 0
  br i1 %fine, label %after, label %failed
after:
  store %Any { i32 2, i32 0, i64 0 }, ptr %event.2
  %ended = call i32 @invoke(ptr %hook, ptr %event, i32 %values, ptr %answer)
  ret i32 %ended
failed:
  %status = phi i32 [ %told, %before ], [ %ran, %run ]
  ret i32 %status
}

define i32 @__tvm_ffi_relay_address(ptr %self, ptr %args, i32 %n, ptr %result) {
  %address = ptrtoint ptr @relay to i64
  %value = insertvalue %Any { i32 1, i32 0, i64 0 }, i64 %address, 2
  store %Any %value, ptr %result
  ret i32 0
}
