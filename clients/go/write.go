package zabra

import (
	"context"
	"errors"
	"fmt"
	"time"

	"zabra/internal/pb"
)

// Perms is a set of permissions. PermCreate and PermDelete are about a node's children, and PermAdmin about its ACL.
type Perms uint32

// The permissions that a [Grant] can give.
const (
	PermRead Perms = 1 << iota
	PermWrite
	PermCreate
	PermDelete
	PermAdmin
	PermAll Perms = 1<<iota - 1
)

// A Grant is one entry of an ACL. The scheme "auth", with no ID, stands for the caller's own logins.
type Grant struct {
	Scheme, ID string
	Perms      Perms
}

// An Op is one step of a transaction.
type Op struct {
	step *pb.Step
	// session owns the ephemeral node that it creates.
	session *Session
	// isFence says that it checks a lock's ticket.
	isFence bool
}

// A Result says what a step did. It is empty for a check.
type Result struct {
	// Path is that of a new node, with its sequence number if it has one.
	Path string
	// Stat is the node's, just after a create or a set.
	Stat Stat
	// Deleted is how many nodes a delete removed.
	Deleted uint64
}

// A CreateOption describes a new node. By default, it is persistent and open to anyone, and its parent must exist.
type CreateOption func(*pb.CreateRequest, *Op)

// WithEphemeral has the node deleted when the session ends.
func WithEphemeral(session *Session) CreateOption {
	if session == nil {
		panic("zabra: WithEphemeral needs a session")
	}
	return func(request *pb.CreateRequest, op *Op) { request.Lifetime, op.session = pb.Lifetime_EPHEMERAL, session }
}

// WithContainer has the node deleted when its last child has been.
func WithContainer() CreateOption {
	return func(request *pb.CreateRequest, _ *Op) { request.Lifetime = pb.Lifetime_CONTAINER }
}

// WithTTL has the node deleted once it has no children and has not been set for this long.
func WithTTL(ttl time.Duration) CreateOption {
	return func(request *pb.CreateRequest, _ *Op) {
		request.Lifetime, request.TtlMs = pb.Lifetime_TTL, uint64(ttl.Milliseconds())
	}
}

// WithSequential ends the node's name with ten digits that are higher than those of any earlier sibling.
func WithSequential() CreateOption {
	return func(request *pb.CreateRequest, _ *Op) { request.Sequential = true }
}

// WithParents creates missing ancestors too: persistent, empty, and with the same ACL.
func WithParents() CreateOption {
	return func(request *pb.CreateRequest, _ *Op) { request.Parents = true }
}

// WithACL says who may do what to the node.
func WithACL(first Grant, more ...Grant) CreateOption {
	return func(request *pb.CreateRequest, _ *Op) { request.Acl = grants(append([]Grant{first}, more...)) }
}

// A ChangeOption puts a condition on a change to a node.
type ChangeOption func(version **int32)

// WithVersion makes the change fail with [ErrBadVersion] unless the node is at this version. For a
// change of ACL, that is its Aversion.
func WithVersion(expected int32) ChangeOption {
	return func(version **int32) { *version = &expected }
}

// OpCreate creates a node.
func OpCreate(path string, data []byte, options ...CreateOption) Op {
	request := &pb.CreateRequest{Path: path, Data: data}
	op := Op{step: &pb.Step{Kind: &pb.Step_Create{Create: request}}}
	for _, option := range options {
		option(request, &op)
	}
	return op
}

// OpSet replaces a node's data.
func OpSet(path string, data []byte, options ...ChangeOption) Op {
	return Op{step: &pb.Step{Kind: &pb.Step_Set{Set: &pb.SetRequest{Path: path, Data: data, Version: version(options)}}}}
}

// OpDelete deletes a node that has no children.
func OpDelete(path string, options ...ChangeOption) Op {
	return Op{step: &pb.Step{Kind: &pb.Step_Delete{Delete: &pb.DeleteRequest{Path: path, Version: version(options)}}}}
}

// OpDeleteAll deletes a node and all below it.
func OpDeleteAll(path string, options ...ChangeOption) Op {
	op := OpDelete(path, options...)
	op.step.GetDelete().Recursive = true
	return op
}

// OpSetACL replaces a node's ACL.
func OpSetACL(path string, acl []Grant, options ...ChangeOption) Op {
	request := &pb.SetAclRequest{Path: path, Acl: grants(acl), Version: version(options)}
	return Op{step: &pb.Step{Kind: &pb.Step_SetAcl{SetAcl: request}}}
}

// CheckExists fails the transaction unless the node exists or, given false, unless it is absent.
func CheckExists(path string, exists bool) Op {
	return check(&pb.Check{Path: path, Expect: &pb.Check_Exists{Exists: exists}})
}

// CheckVersion fails the transaction unless the node is at this version.
func CheckVersion(path string, version int32) Op {
	return check(&pb.Check{Path: path, Expect: &pb.Check_Version{Version: version}})
}

// CheckCreated fails the transaction unless the node is the one that this write created.
func CheckCreated(path string, czxid Zxid) Op {
	return check(&pb.Check{Path: path, Expect: &pb.Check_Czxid{Czxid: uint64(czxid)}})
}

// Create creates a node.
func (c *Client) Create(ctx context.Context, path string, data []byte, options ...CreateOption) (Result, error) {
	op := OpCreate(path, data, options...)
	reply, err := c.write(ctx, op.session, &pb.Call{Kind: &pb.Call_Create{Create: op.step.GetCreate()}})
	return Result{Path: reply.GetCreate().GetPath(), Stat: statOf(reply.GetCreate().GetStat())}, err
}

// Set replaces a node's data.
func (c *Client) Set(ctx context.Context, path string, data []byte, options ...ChangeOption) (Stat, error) {
	reply, err := c.write(ctx, nil, &pb.Call{Kind: &pb.Call_Set{Set: OpSet(path, data, options...).step.GetSet()}})
	return statOf(reply.GetSet().GetStat()), err
}

// Delete deletes a node that has no children.
func (c *Client) Delete(ctx context.Context, path string, options ...ChangeOption) error {
	_, err := c.write(ctx, nil, &pb.Call{Kind: &pb.Call_Delete{Delete: OpDelete(path, options...).step.GetDelete()}})
	return err
}

// DeleteAll deletes a node and all below it at once, and returns how many nodes went.
func (c *Client) DeleteAll(ctx context.Context, path string, options ...ChangeOption) (uint64, error) {
	request := OpDeleteAll(path, options...).step.GetDelete()
	reply, err := c.write(ctx, nil, &pb.Call{Kind: &pb.Call_Delete{Delete: request}})
	return reply.GetDelete().GetNodes(), err
}

// Txn takes all the steps under one zxid, or none. Each sees the effects of those before it.
// If one fails, [Error.Step] says which.
func (c *Client) Txn(ctx context.Context, ops ...Op) ([]Result, error) {
	var session *Session
	request := &pb.MultiRequest{}
	for _, op := range ops {
		if op.session != nil {
			if session != nil && session != op.session {
				return nil, fmt.Errorf("%w: a transaction's ephemeral nodes must have one session", ErrBadRequest)
			}
			session = op.session
		}
		request.Steps = append(request.Steps, op.step)
	}
	reply, err := c.write(ctx, session, &pb.Call{Kind: &pb.Call_Multi{Multi: request}})
	if failure, ok := errors.AsType[*Error](err); ok && errors.Is(failure, ErrNoNode) {
		if step, ok := failure.Step(); ok && ops[step].isFence {
			message := "the lock is lost: its ticket " + failure.Metadata["path"] + " is gone"
			return nil, &Error{Reason: "LOCK_LOST", Message: message, Metadata: failure.Metadata}
		}
	}
	var results []Result
	for _, step := range reply.GetMulti().GetResults() {
		result := Result{Stat: statOf(step.GetUpdated().GetStat()), Deleted: step.GetDeleted().GetNodes()}
		if created := step.GetCreated(); created != nil {
			result = Result{Path: created.Path, Stat: statOf(created.Stat)}
		}
		results = append(results, result)
	}
	return results, err
}

// write makes a write on a session or, given nil, on the client's own.
func (c *Client) write(ctx context.Context, session *Session, call *pb.Call) (*pb.Reply, error) {
	if session != nil {
		return session.writes.do(ctx, call)
	}
	for {
		writer, err := c.ownSession(ctx)
		if err != nil {
			return nil, err
		}
		// A write that may have taken effect fails with ErrOutcomeUnknown instead.
		if reply, err := writer.writes.do(ctx, call); !errors.Is(err, ErrSessionExpired) {
			return reply, err
		}
	}
}

// ownSession returns a session that owns nothing, and so can be long and can be replaced when it expires.
func (c *Client) ownSession(ctx context.Context) (session *Session, err error) {
	select {
	case session = <-c.writer:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if session == nil || session.Err() != nil {
		session, err = c.NewSession(ctx, WithTimeout(time.Minute))
	}
	c.writer <- session
	return session, err
}

func check(check *pb.Check) Op {
	return Op{step: &pb.Step{Kind: &pb.Step_Check{Check: check}}}
}

func version(options []ChangeOption) (version *int32) {
	for _, option := range options {
		option(&version)
	}
	return version
}

func grants(acl []Grant) []*pb.Grant {
	converted := make([]*pb.Grant, len(acl))
	for i, grant := range acl {
		converted[i] = &pb.Grant{Scheme: grant.Scheme, Id: grant.ID, Perms: uint32(grant.Perms)}
	}
	return converted
}
