/** Hands a block's records to the function chained behind it, and ends its bundle at the block's end. */
public class PandaFeeder extends BlockOperator {
  private static final long NO_CHECKPOINT = -1L;
  private static final long FAILURE_WAIT_MILLIS = 60000L;

  private TypeSerializer values;
  private OperatorChain chain;
  private Consumer tagger;
  private boolean hasRecords;
  private long firstRecordNanos;
  private long watermark = Long.MIN_VALUE;

  public PandaFeeder(
      Object[] given, StreamTask task, StreamConfig config, Output output, ProcessingTimeService time) {
    super(task, config, output, time);
  }

  public void open() throws Exception {
    values = getOperatorConfig().getTypeSerializerOut(getUserCodeClassloader());
    chain = chain();
    tagger = tagger();
  }

  public void processElement(StreamRecord record) throws Exception {
    try {
      feed(messageOf(record));
    } catch (Exception failure) {
      if (!getContainingTask().isCanceled()) failInTurn(failure);
      throw failure;
    }
  }

  private void feed(byte[] message) throws Exception {
    switch (message[0]) {
      case BEGIN:
        hasRecords = false;
        tagger.accept(message);
        break;
      case RECORD:
        if (!hasRecords) firstRecordNanos = System.nanoTime();
        hasRecords = true;
        output.collect(recordOf(message, values));
        break;
      case WATERMARK:
        if (numberOf(message, 0) > watermark) {
          watermark = numberOf(message, 0);
          output.emitWatermark(new Watermark(watermark));
        }
        break;
      case STATUS:
        finishBundles();
        tagger.accept(message);
        break;
      case END:
        finishBundles();
        long nanos = System.nanoTime() - firstRecordNanos;
        tagger.accept(message(END, new long[] {numberOf(message, 0), numberOf(message, 1), nanos}));
        break;
    }
  }

  /** Has each Python operator in the chain emit all its results, as it does before a checkpoint. */
  private void finishBundles() throws Exception {
    chain.prepareSnapshotPreBarrier(NO_CHECKPOINT);
  }

  /** Lets the merge fail the job, once it has emitted the earlier blocks. Flink then interrupts the wait. */
  private void failInTurn(Exception failure) throws Exception {
    tagger.accept(message(FAILURE, 0L, InstantiationUtil.serializeObject(new SerializedThrowable(failure))));
    Thread.sleep(FAILURE_WAIT_MILLIS);
  }
}
