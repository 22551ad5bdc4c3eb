/**
 * Cuts its input into blocks, and deals each to the subtask that has the fewest unfinished.
 *
 * It waits for the merge's receipts, so that few blocks are in flight, and sizes the blocks by the time that
 * they take. Watermarks travel inside the blocks, and so keep their place among the records.
 */
public class PandaDealer extends BlockOperator {
  private static final int UNFINISHED_PER_SUBTASK = 2; // One to work on, and the next.
  private static final int IN_FLIGHT_PER_SUBTASK = 4; // With those that the merge holds back.
  private static final int NO_BLOCK = -1;

  private final BlockSize size;
  private TypeSerializer values;
  private ResultPartitionWriter channels;
  private BlockingQueue receipts;
  private byte[] receiptsName;
  private int[] unfinished;
  private int inFlight;
  private int nextBlock; // It may overflow.
  private int lastSubtask;
  private int subtask = NO_BLOCK; // That of the open block.
  private int records;
  private long watermark = Long.MIN_VALUE;
  private boolean followsABarrier;

  public PandaDealer(
      Object[] given, StreamTask task, StreamConfig config, Output output, ProcessingTimeService time) {
    super(task, config, output, time);
    // A checkpoint waits for a subtask's unfinished blocks, which together stay within one bundle.
    int mostRecords = Math.max(1, ((Number) given[0]).intValue() / UNFINISHED_PER_SUBTASK);
    size = new BlockSize(mostRecords, 1e9 * ((Number) given[1]).doubleValue() / UNFINISHED_PER_SUBTASK);
  }

  public void open() throws Exception {
    values = getOperatorConfig().getTypeSerializerIn(0, getUserCodeClassloader());
    // The adaptive scheduler may deploy fewer subtasks than planned, so the channels are counted.
    Object own = ((NonChainedOutput) getOperatorConfig()
        .getOperatorNonChainedOutputs(getUserCodeClassloader()).get(0)).getDataSetId();
    for (ResultPartitionWriter each : getContainingTask().getEnvironment().getAllWriters()) {
      if (each.getPartitionId().getPartitionId().getIntermediateDataSetID().equals(own)) channels = each;
    }
    unfinished = new int[channels.getNumberOfSubpartitions()];
    String name = taskManagerName() + " " + UUID.randomUUID();
    receipts = receipts(name);
    receiptsName = name.getBytes("UTF-8");
  }

  public void processElement(StreamRecord record) throws Exception {
    deal(recordMessage(MAIN_OUTPUT, record, values));
    if (++records >= size.records()) endBlock();
  }

  public void processWatermark(Watermark mark) throws Exception {
    deal(message(WATERMARK, new long[] {mark.getTimestamp()}));
    watermark = mark.getTimestamp();
  }

  public void processWatermarkStatus(WatermarkStatus status) throws Exception {
    deal(message(STATUS, new long[] {status.isIdle() ? 1L : 0L}));
  }

  public void prepareSnapshotPreBarrier(long checkpoint) throws Exception {
    endBlock();
    followsABarrier = true;
  }

  public void finish() throws Exception {
    endBlock();
  }

  private void deal(byte[] message) throws Exception {
    if (subtask == NO_BLOCK) {
      if (followsABarrier) fenceOffTheBarrier();
      beginBlock(awaitASubtask());
      // The function may ask for the watermark, of which its subtask has seen only some.
      if (watermark != Long.MIN_VALUE) send(subtask, message(WATERMARK, new long[] {watermark}));
    }
    send(subtask, message);
  }

  /**
   * Deals every subtask an empty block, so that the merge emits no later record until it has every barrier.
   * At-least-once checkpoints do not align, and a restore would repeat such a record.
   */
  private void fenceOffTheBarrier() {
    followsABarrier = false;
    for (int each = 0; each < unfinished.length; each++) {
      beginBlock(each);
      endBlock();
    }
  }

  private void beginBlock(int chosen) {
    subtask = chosen;
    unfinished[subtask]++;
    inFlight++;
    send(subtask, message(BEGIN, (long) nextBlock++, receiptsName));
  }

  private void endBlock() {
    if (subtask == NO_BLOCK) return;
    send(subtask, message(END, new long[] {subtask, records}));
    channels.flush(subtask);
    subtask = NO_BLOCK;
    records = 0;
  }

  private int awaitASubtask() throws InterruptedException {
    while (!receipts.isEmpty()) read((long[]) receipts.take());
    org.apache.flink.runtime.metrics.TimerGauge backPressure = getContainingTask().getEnvironment()
        .getMetricGroup().getIOMetricGroup().getHardBackPressuredTimePerSecond();
    while (unfinished[leastBusy()] >= UNFINISHED_PER_SUBTASK
        || inFlight >= IN_FLIGHT_PER_SUBTASK * unfinished.length) {
      backPressure.markStart();
      read((long[]) receipts.take());
      backPressure.markEnd();
    }
    lastSubtask = leastBusy();
    return lastSubtask;
  }

  /** The subtask with the fewest unfinished blocks. Equals take turns. */
  private int leastBusy() {
    int best = (lastSubtask + 1) % unfinished.length;
    for (int step = 2; step <= unfinished.length; step++) {
      int other = (lastSubtask + step) % unfinished.length;
      if (unfinished[other] < unfinished[best]) best = other;
    }
    return best;
  }

  /** Takes in a receipt: EMITTED, or the numbers of a block's END. */
  private void read(long[] receipt) {
    if (receipt.length == EMITTED.length) {
      inFlight--;
    } else {
      unfinished[(int) receipt[0]]--;
      if (receipt[1] > 0) size.learn(receipt[1], receipt[2], unfinished.length);
    }
  }
}

/**
 * The number of records in a block, which starts at 1 and follows the time that blocks take.
 *
 * Each block costs a bundle, so long ones are cheaper. But the last block of an input leaves the other
 * subtasks idle, so blocks are short while the job is young.
 */
class BlockSize {
  private static final double FIRST_NANOS = 1e8;
  private static final double SHARE_OF_THE_PAST = 0.1; // Of the time that a subtask has worked so far.
  private static final double TIMES_THE_SHORTEST = 8.0; // Even of a slow function, a block has several records.
  private static final double MOST_GROWTH = 4.0;

  private final int mostRecords;
  private final double mostNanos;
  private double shortestNanos = Double.POSITIVE_INFINITY;
  private double pastNanos;
  private double records = 1;

  BlockSize(int mostRecords, double mostNanos) {
    this.mostRecords = mostRecords;
    this.mostNanos = mostNanos;
  }

  long records() {
    return Math.round(records);
  }

  void learn(long blockRecords, long blockNanos, int subtasks) {
    pastNanos += blockNanos / subtasks;
    shortestNanos = Math.min(shortestNanos, (double) blockNanos);
    double wantedNanos = Math.min(mostNanos, Math.max(FIRST_NANOS, SHARE_OF_THE_PAST * pastNanos));
    wantedNanos = Math.max(wantedNanos, TIMES_THE_SHORTEST * shortestNanos);
    // If even one record takes too long, a bundle has become dearer than it was.
    if (blockRecords == 1 && blockNanos > wantedNanos) shortestNanos *= 2;
    double fitting = blockRecords * wantedNanos / Math.max(blockNanos, 1L);
    double next = Math.min(fitting, Math.max(records, MOST_GROWTH * blockRecords));
    records = Math.max(1.0, Math.min((records + next) / 2, (double) mostRecords));
  }
}
