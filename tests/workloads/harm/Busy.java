// The JVM handles null pointers and stack overflows by signals of its own.
public class Busy {
    static int descend(int depth) { return descend(depth + 1) + 1; }

    public static void main(String[] arguments) throws Exception {
        int caught = 0;
        for (int round = 0; round < 50; round++) {
            try { descend(0); } catch (StackOverflowError error) { caught++; }
            try { caught += System.getenv("UNSET").length(); } catch (NullPointerException error) { caught++; }
        }
        System.out.println(caught + " " + System.getenv("LD_PRELOAD") + " " + new ProcessBuilder("true").start().waitFor());
        System.out.println("done");
    }
}
