; Runs a kernel whose assembly is part of this module, and notes where a signal finds each thread.
; sampler.py has the same layouts, and fills in the names that start with a dollar sign.

%Thread = type { i64, i64, [14 x i64] }     ; its task's frame or 0, its id, the rest of two cache lines
%Sample = type { i64, i64, i64, i64, i64 }  ; thread, pc, return address, its frame, busy threads

@state = internal global [3 x i64] zeroinitializer  ; the frame of a call or 0, the samples taken, the bytes of code
@threads = internal global [$threads x %Thread] zeroinitializer, align 128
@samples = internal global [$room x %Sample] zeroinitializer
@returns = internal global [$most_bytes x i8] zeroinitializer  ; 1 for each byte that follows a call
@body = internal global ptr null, align 128
@sampled_launch = global ptr @launch
@addresses = internal constant [7 x ptr]
  [ptr @state, ptr @threads, ptr @samples, ptr @returns, ptr @on_signal, ptr @kernel_code, ptr @kernel_offsets]

@kernel_code = external hidden global i8
@kernel_offsets = external hidden global i32
declare hidden i32 @kernel_entry(ptr, ptr, i32, ptr)
declare i64 @syscall(i64, ...)

define i32 @__tvm_ffi_sampler.addresses(ptr %self, ptr %args, i32 %count, ptr %result) {
  %value = insertvalue { i64, ptr } { i64 1, ptr null }, ptr @addresses, 1
  store { i64, ptr } %value, ptr %result
  ret i32 0
}

define i32 @"__tvm_ffi_$name"(ptr %self, ptr %args, i32 %count, ptr %result) {
  %frame = alloca i64
  store volatile ptr %frame, ptr @threads
  store volatile ptr %frame, ptr @state
  %status = call i32 @kernel_entry(ptr %self, ptr %args, i32 %count, ptr %result)
  store volatile ptr null, ptr @state
  store volatile ptr null, ptr @threads
  ret i32 %status
}

; Starts a parallel loop. Meanwhile the calling thread is busy only in its own task.
define internal i32 @launch(ptr %body, ptr %data, i32 %tasks) {
  store volatile ptr %body, ptr @body
  %frame = load volatile ptr, ptr @threads
  store volatile ptr null, ptr @threads
  %real = load ptr, ptr @__TVMBackendParallelLaunch
  %status = call i32 %real(ptr @task, ptr %data, i32 %tasks)
  store volatile ptr %frame, ptr @threads
  ret i32 %status
}

; The pool gives a task of one number to the same thread each time.
define internal i32 @task(i32 %number, ptr %group, ptr %data) {
  %frame = alloca i64
  %own = getelementptr %Thread, ptr @threads, i32 %number
  %id.at = getelementptr %Thread, ptr %own, i32 0, i32 1
  %known = load volatile i64, ptr %id.at
  %is_new = icmp eq i64 %known, 0
  br i1 %is_new, label %identify, label %run
identify:
  %id = call i64 (i64, ...) @syscall(i64 $gettid)
  store volatile i64 %id, ptr %id.at
  br label %run
run:
  %body = load volatile ptr, ptr @body
  store volatile ptr %frame, ptr %own
  %status = call i32 %body(i32 %number, ptr %group, ptr %data)
  store volatile ptr null, ptr %own
  ret i32 %status
}

; Whether an address is in the kernel, or with `returned` just after one of its calls.
define internal i1 @is_in_code(i64 %address, i1 %returned) {
  %offset = sub i64 %address, ptrtoint (ptr @kernel_code to i64)
  %size = load volatile i64, ptr getelementptr (i64, ptr @state, i32 2)
  %inside = icmp ult i64 %offset, %size
  %safe = select i1 %inside, i64 %offset, i64 0
  %mark.at = getelementptr i8, ptr @returns, i64 %safe
  %mark = load volatile i8, ptr %mark.at
  %marked = icmp ne i8 %mark, 0
  %answer = select i1 %returned, i1 %marked, i1 %inside
  ret i1 %answer
}

; Where a library function will return to the kernel: in the link register, or on the stack.
define internal i64 @caller(i64 %link, ptr %stack, ptr %frame) {
start:
  br label %look
look:
  %word = phi i64 [%link, %start], [%read, %next]
  %at = phi ptr [%stack, %start], [%above, %next]
  %found = call i1 @is_in_code(i64 %word, i1 true)
  %more = icmp ult ptr %at, %frame
  %goes_on = select i1 %found, i1 false, i1 %more
  br i1 %goes_on, label %next, label %end
next:
  %read = load volatile i64, ptr %at
  %above = getelementptr i64, ptr %at, i32 1
  br label %look
end:
  %answer = select i1 %found, i64 %word, i64 0
  ret i64 %answer
}

define internal void @on_signal(i32 %signal, ptr %info, ptr %context) {
start:
  %call_frame = load volatile ptr, ptr @state
  %runs = icmp ne ptr %call_frame, null
  br i1 %runs, label %count, label %end
count:
  %other = phi i64 [0, %start], [%another, %count]
  %so_far = phi i64 [0, %start], [%busy, %count]
  %other.at = getelementptr %Thread, ptr @threads, i64 %other
  %other_frame = load volatile i64, ptr %other.at
  %works = icmp ne i64 %other_frame, 0
  %one = zext i1 %works to i64
  %busy = add i64 %so_far, %one
  %another = add i64 %other, 1
  %counted = icmp eq i64 %another, $threads
  br i1 %counted, label %claim, label %count
claim:
  %slot = atomicrmw add ptr getelementptr (i64, ptr @state, i32 1), i64 1 monotonic
  %fits = icmp ult i64 %slot, $room
  br i1 %fits, label %note, label %end
note:
  %thread.at = getelementptr i8, ptr %info, i32 24  ; the timer's own value
  %pc.at = getelementptr i8, ptr %context, i32 $pc
  %stack.at = getelementptr i8, ptr %context, i32 $sp
  %link.at = getelementptr i8, ptr %context, i32 $link
  %thread = load i64, ptr %thread.at
  %pc = load i64, ptr %pc.at
  %stack = load ptr, ptr %stack.at
  %link = load i64, ptr %link.at
  %frame.at = getelementptr %Thread, ptr @threads, i64 %thread
  %frame = load volatile ptr, ptr %frame.at
  %is_first = icmp eq i64 %thread, 0
  %top = select i1 %is_first, ptr %call_frame, ptr %frame
  %inside = call i1 @is_in_code(i64 %pc, i1 false)
  %limit = select i1 %inside, ptr null, ptr %top
  %back = call i64 @caller(i64 %link, ptr %stack, ptr %limit)
  %frame.word = ptrtoint ptr %frame to i64
  %s0 = insertvalue %Sample poison, i64 %thread, 0
  %s1 = insertvalue %Sample %s0, i64 %pc, 1
  %s2 = insertvalue %Sample %s1, i64 %back, 2
  %s3 = insertvalue %Sample %s2, i64 %frame.word, 3
  %s4 = insertvalue %Sample %s3, i64 %busy, 4
  %sample.at = getelementptr %Sample, ptr @samples, i64 %slot
  store %Sample %s4, ptr %sample.at
  br label %end
end:
  ret void
}
